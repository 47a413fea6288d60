package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

func (h handler) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return h.serve(&in.InHeader, func(r request) error {
		var attr origin.Attr
		var known bool
		h.locked(func() {
			attr = r.node.attr
			known = h.fresh(r.node) && (in.Mask == unix.F_OK || in.Mask == unix.R_OK && r.node.reader.admits(r.uid))
		})
		if known {
			return nil
		}
		if in.Mask&unix.W_OK != 0 && h.config.ReadOnly {
			return syscall.EROFS
		}
		c := r.impatient(attr != unknownRoot)
		err := h.onTarget(c, r.node, func(t origin.Target) error { return h.origin.Access(c.Caller, t, in.Mask) })
		if !errors.Is(err, origin.ErrUnavailable) {
			return err
		}
		if !r.As.Permits(attr, in.Mask) {
			return syscall.EACCES
		}
		return nil
	})
}
