package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/internal/origin"
)

// Lseek finds holes on the origin. Without it, all of a file counts as data.
func (h handler) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	if h.frozen {
		return fuse.ENOSYS
	}
	return h.serve(&in.InHeader, func(r request) error {
		if err := h.refresh(r.caller, r.node); err != nil {
			return err
		}
		var file *origin.File
		var size int64
		h.locked(func() {
			n := r.node
			if size = n.attr.Size; n.file != nil && n.is(named) && (n.file.content == nil || n.attr.Blocks*512 < size) {
				file = h.sourceOf(n)
			}
		})
		const seekHole = 4
		at, err := int64(in.Offset), error(syscall.ENOTSUP)
		if at < 0 || at >= size {
			return syscall.ENXIO
		}
		if out.Offset = uint64(at); in.Whence == seekHole {
			out.Offset = uint64(size)
		}
		if file != nil {
			at, err = file.FindRegion(r.impatient(true).Caller, at, int(in.Whence))
		}
		if err == nil {
			out.Offset = uint64(min(at, size))
		} else if errors.Is(err, syscall.ENXIO) {
			return err
		}
		return nil
	})
}
