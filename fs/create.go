package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

func (h handler) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return h.create(in, out, func(r request, mode origin.Mode) (opened origin.Opened, pending *save, err error) {
		at := link{r.node, name}
		appending := in.Flags&(unix.O_APPEND|unix.O_TRUNC) == unix.O_APPEND
		if in.Flags&unix.O_ACCMODE != unix.O_RDONLY && !appending && h.savedAtomically(name) {
			return h.beginCreating(r, at, in.Flags, mode)
		}
		opened, err = h.openAt(r.caller, at, int(in.Flags)|unix.O_CREAT, mode)
		return opened, nil, err
	}, name)
}

func (h handler) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return h.create(in, out, func(r request, mode origin.Mode) (opened origin.Opened, _ *save, err error) {
		err = h.on(r.caller, r.node, func(path string) (err error) {
			opened, err = h.origin.Open(r.Caller, origin.Target{Path: path}, int(in.Flags)|unix.O_TMPFILE, mode)
			return err
		})
		return opened, nil, err
	}, "")
}

// create makes a file with that name, or with none, and opens it.
func (m *Mount) create(in *fuse.CreateIn, out *fuse.CreateOut,
	open func(request, origin.Mode) (origin.Opened, *save, error), name string,
) fuse.Status {
	return m.change(&in.InHeader, func(r request) error {
		if h := m.reopened(r, &out.OpenOut); h != nil {
			m.locked(func() { m.fillEntry(h.node, &out.EntryOut) })
			return nil
		}
		var opened origin.Opened
		var pending *save
		err := m.spend(nameCost, func() (err error) {
			opened, pending, err = open(r, origin.Mode{Bits: in.Mode & 0o7777, Umask: in.Umask})
			return err
		})
		if err != nil {
			return err
		}
		if !opened.Attr.IsRegular() {
			opened.File.Close()
			return syscall.ESTALE
		}
		h := &handle{id: r.id, flags: in.Flags | unix.O_CREAT, as: r.As}
		m.hold(r.caller, h, opened.File)
		m.locked(func() {
			if name == "" {
				h.node = m.newNode(opened.Attr, m.now())
				h.node.flags |= unlinked
			} else if h.node = m.made(link{r.node, name}, opened.Attr); m.leavePassthrough(h.node) != nil {
				h.node = m.made(link{r.node, name}, opened.Attr)
			}
			m.fillEntry(h.node, &out.EntryOut)
			m.addHandle(h)
			m.startWriting(h, opened, h.node.asOf, pending)
			m.fillOpen(h, &out.OpenOut)
		})
		return nil
	})
}
