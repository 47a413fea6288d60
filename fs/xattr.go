package fs

import (
	"errors"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/internal/origin"
)

func (a *attributes) GetXAttr(_ <-chan struct{}, in *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	// Older kernels ask before every write, and on a nosuid mount it would grant nothing.
	if name == "security.capability" {
		return 0, fuse.ENODATA
	}
	// ls -l asks for each file's label. A FUSE mount has one for all its files, which is not ours to give.
	if name == "security.selinux" && a.config.ReadOnly && a.config.TTL > 0 {
		return 0, fuse.ENODATA
	}
	if isACL(name) && a.hidesRights() {
		return 0, fuse.ENOTSUP
	}
	// ls -l asks for these, and must not hang in an outage over a listing that we can serve.
	optional := strings.HasPrefix(name, "security.") || strings.HasPrefix(name, "system.")
	return a.readXattr(in, optional, func(c origin.Caller, t origin.Target) (int, error) {
		return a.origin.GetXattr(c, t, name, dest)
	})
}

func (a *attributes) ListXAttr(_ <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	return a.readXattr(in, true, func(c origin.Caller, t origin.Target) (int, error) {
		size, err := a.origin.ListXattr(c, t, dest)
		if err == nil && len(dest) > 0 && a.hidesRights() { // An answer to an empty dest may be too large.
			size = withoutACLs(dest[:size])
		}
		return size, err
	})
}

func (a *attributes) readXattr(in *fuse.InHeader, optional bool, read func(origin.Caller, origin.Target) (int, error)) (uint32, fuse.Status) {
	var size int
	code := a.serve(in, func(r request) error {
		c := r.allowStale(optional && a.ridesOutOutages())
		err := a.paths.withTarget(c, r.node, func(t origin.Target) (err error) {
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

func (w *writes) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	return w.changeXattr(&in.InHeader, name, func(c origin.Caller, t origin.Target) (origin.Attr, error) {
		return w.origin.SetXattr(c, t, name, value, int(in.Flags))
	})
}

func (w *writes) RemoveXAttr(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return w.changeXattr(in, name, func(c origin.Caller, t origin.Target) (origin.Attr, error) {
		return w.origin.RemoveXattr(c, t, name)
	})
}

func (w *writes) changeXattr(in *fuse.InHeader, name string, change func(origin.Caller, origin.Target) (origin.Attr, error)) fuse.Status {
	// setfacl and cp -a would replace the entries that they could not see.
	if isACL(name) && w.hidesRights() {
		return fuse.ENOTSUP
	}
	return w.serveChange(in, func(r request) error {
		defer w.kernel.Attr(r.node.ID()) // An ACL changes the mode.
		return w.alter(r.caller, r.node, func(t origin.Target) (origin.Attr, error) { return change(r.Caller, t) })
	})
}
