package origin

import "golang.org/x/sys/unix"

// layoutXattr has how a Lustre file is striped.
const layoutXattr = "lustre.lov"

// Layout returns how the file is spread over a parallel file system's targets, or nil.
func (f *File) Layout(c Caller) []byte {
	layout := make([]byte, 64<<10)
	size, err := f.origin.GetXattr(c, Target{File: f}, layoutXattr, layout)
	if err != nil || size == 0 {
		return nil
	}
	return layout[:size]
}

// CreateWithLayout makes an empty file with that layout, under a name that nobody else could want.
// A layout can be set only before the first open, so the file is made without one.
func (o *Origin) CreateWithLayout(c Caller, path Path, mode Mode, layout []byte) error {
	mode.Bits |= unix.S_IFREG
	if _, err := o.Mknod(c, path, mode, 0); err != nil {
		return err
	}
	if _, err := o.SetXattr(c, Target{Path: path}, layoutXattr, layout, 0); err != nil {
		o.config.Log.Warn("cannot give a save the old file's layout, so it gets its directory's", "cause", err)
	}
	return nil
}
