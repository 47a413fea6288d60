package fs

import (
	"errors"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/internal/origin"
)

func (h handler) GetXAttr(_ <-chan struct{}, in *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	// Older kernels ask before every write, and on a nosuid mount it would grant nothing.
	if name == "security.capability" {
		return 0, fuse.ENODATA
	}
	// ls -l asks for these, and must not hang over a listing that we can serve.
	optional := strings.HasPrefix(name, "security.") || strings.HasPrefix(name, "system.")
	return h.readXattr(in, optional, func(c origin.Caller, t origin.Target) (int, error) {
		return h.origin.GetXattr(c, t, name, dest)
	})
}

func (h handler) ListXAttr(_ <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	return h.readXattr(in, true, func(c origin.Caller, t origin.Target) (int, error) {
		return h.origin.ListXattr(c, t, dest)
	})
}

func (m *Mount) readXattr(in *fuse.InHeader, optional bool, read func(origin.Caller, origin.Target) (int, error)) (uint32, fuse.Status) {
	var size int
	code := m.serve(in, func(r request) error {
		c := r.impatient(optional)
		err := m.onTarget(c, r.node, func(t origin.Target) (err error) {
			size, err = read(c.Caller, t)
			return err
		})
		if errors.Is(err, origin.ErrUnavailable) {
			return syscall.ENOTSUP
		}
		return err
	})
	return uint32(size), code
}

func (h handler) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	return h.changeXattr(&in.InHeader, func(c origin.Caller, t origin.Target) (origin.Attr, error) {
		return h.origin.SetXattr(c, t, name, value, int(in.Flags))
	})
}

func (h handler) RemoveXAttr(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return h.changeXattr(in, func(c origin.Caller, t origin.Target) (origin.Attr, error) {
		return h.origin.RemoveXattr(c, t, name)
	})
}

func (m *Mount) changeXattr(in *fuse.InHeader, change func(origin.Caller, origin.Target) (origin.Attr, error)) fuse.Status {
	return m.change(in, func(r request) error {
		defer m.device.DropAttr(r.node.id) // An ACL changes the mode.
		return m.alter(r.caller, r.node, func(t origin.Target) (origin.Attr, error) { return change(r.Caller, t) })
	})
}
