package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/internal/origin"
)

func (h handler) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	return h.serve(in, func(r request) error {
		var last *fuse.StatfsOut
		h.locked(func() { last = h.statfs })
		fs, err := h.origin.StatFS(r.impatient(last != nil).Caller, origin.Target{Path: "."})
		if errors.Is(err, origin.ErrUnavailable) {
			*out = *last
			return nil
		} else if err != nil {
			return err
		}
		*out = fuse.StatfsOut{
			Blocks: fs.Blocks, Bfree: fs.Bfree, Bavail: fs.Bavail, Files: fs.Files, Ffree: fs.Ffree,
			Bsize: uint32(fs.Bsize), Frsize: uint32(fs.Frsize), NameLen: uint32(fs.Namelen),
		}
		h.showScratch(out)
		h.locked(func() { h.statfs = new(*out) })
		return nil
	})
}
