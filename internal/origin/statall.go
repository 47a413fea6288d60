package origin

import (
	"errors"

	"golang.org/x/sys/unix"
)

// StatAll is [Origin.StatAsAtOpen] for some entries of a directory, in one call. A name that has gone
// gets zero. Each may cost a round trip, so a caller with many makes several calls at once.
func (f *File) StatAll(c Caller, entries []DirEntry) ([]Attr, error) {
	o := f.origin
	return ask(o, c, reads, Target{File: f}, func(dir int) ([]Attr, error) {
		all := make([]Attr, len(entries))
		for i, entry := range entries {
			if o.config.Type != unix.FUSE_SUPER_MAGIC {
				_ = unix.Statx(dir, entry.Name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t))
			}
			attr, err := o.attrAt(dir, entry.Name)
			if err != nil && !errors.Is(err, unix.ENOENT) {
				return nil, err
			}
			all[i] = attr
		}
		return all, nil
	})
}
