package fs

import (
	"errors"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

func (h *handler) GetXAttr(_ <-chan struct{}, in *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	// Older kernels ask before every write, and on a nosuid mount it would grant nothing.
	if name == "security.capability" {
		return 0, fuse.ENODATA
	}
	// ls -l asks for each file's label. A FUSE mount has one for all its files, which is not ours to give.
	if name == "security.selinux" && h.config.ReadOnly && h.config.TTL > 0 {
		return 0, fuse.ENODATA
	}
	if isACL(name) && h.hidesRights() {
		return 0, fuse.ENOTSUP
	}
	// ls -l asks for these, and must not hang in an outage over a listing that we can serve.
	optional := strings.HasPrefix(name, "security.") || strings.HasPrefix(name, "system.")
	return h.readXattr(in, optional, func(c origin.Caller, t origin.Target) (int, error) {
		return h.origin.GetXattr(c, t, name, dest)
	})
}

func (h *handler) ListXAttr(_ <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	return h.readXattr(in, true, func(c origin.Caller, t origin.Target) (int, error) {
		size, err := h.origin.ListXattr(c, t, dest)
		if err == nil && len(dest) > 0 && h.hidesRights() { // An answer to an empty dest may be too large.
			size = withoutXattrs(dest[:size], isACL)
		}
		return size, err
	})
}

func (h *handler) readXattr(in *fuse.InHeader, optional bool, read func(origin.Caller, origin.Target) (int, error)) (uint32, fuse.Status) {
	var size int
	code := h.serve(in, func(r request.Request) error {
		c := r.WithStale(optional && h.nodes.RidesOutOutages())
		err := h.files.WithTarget(c, r.Node, func(t origin.Target) (err error) {
			size, err = read(c.Origin(), t)
			return err
		})
		if errors.Is(err, origin.ErrUnavailable) {
			return syscall.ENOTSUP
		}
		return err
	})
	return uint32(size), code
}

func (h *handler) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	return h.changeXattr(&in.InHeader, name, func(c origin.Caller, t origin.Target) (origin.Attr, error) {
		return h.origin.SetXattr(c, t, name, value, int(in.Flags))
	})
}

func (h *handler) RemoveXAttr(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return h.changeXattr(in, name, func(c origin.Caller, t origin.Target) (origin.Attr, error) {
		return h.origin.RemoveXattr(c, t, name)
	})
}

func (h *handler) changeXattr(in *fuse.InHeader, name string, change func(origin.Caller, origin.Target) (origin.Attr, error)) fuse.Status {
	// setfacl and cp -a would replace the entries that they could not see.
	if isACL(name) && h.hidesRights() {
		return fuse.ENOTSUP
	}
	return h.serveChange(in, func(r request.Request) error {
		defer h.kernel.Attr(r.Node.ID()) // An ACL changes the mode.
		return h.alter(r.Caller, r.Node, func(t origin.Target) (origin.Attr, error) { return change(r.Origin(), t) })
	})
}
