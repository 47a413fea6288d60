package fs

import (
	"errors"
	"math"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// maxLockPause is the longest time between two tries for a lock. A blocking call would hold
// a worker, and could not be interrupted.
const maxLockPause = 50 * time.Millisecond

func (h handler) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	return h.serve(&in.InHeader, func(r request) error {
		l, err := h.lockFor(r, in.Fh, lockOwner{id: in.Owner}, true)
		if err != nil {
			return err
		}
		found, err := l.file.RangeLock(r.Caller, unix.F_OFD_GETLK, rangeOf(&in.Lk))
		out.Lk = fuse.FileLock{Typ: uint32(found.Type), Start: uint64(found.Start), End: math.MaxInt64}
		if found.Len > 0 {
			out.Lk.End = uint64(found.Start + found.Len - 1)
		}
		return err
	})
}

func (h handler) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status { return h.setLock(nil, in) }

func (h handler) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return h.setLock(cancel, in)
}

// setLock waits for the lock if it has a way to be interrupted.
func (m *Mount) setLock(interrupted <-chan struct{}, in *fuse.LkIn) fuse.Status {
	var unsupported bool
	code := m.serve(&in.InHeader, func(r request) error {
		owner, want := lockOwner{in.Owner, in.LkFlags&fuse.LK_FLOCK != 0}, rangeOf(&in.Lk)
		l, err := m.lockFor(r, in.Fh, owner, want.Type != unix.F_UNLCK)
		if l == nil || err != nil {
			return err
		}
		if want.Type == unix.F_UNLCK {
			m.locked(func() { l.idle = l.idle || want.Start == 0 && want.Len == 0 })
			return l.set(r.caller, owner, want)
		}
		if err = m.acquire(r, interrupted, func() error { return l.set(r.caller, owner, want) }); err == nil {
			m.locked(func() { l.idle = false })
			if err = m.revalidate(r.caller, r.node, l.file, want.Type == unix.F_WRLCK); err != nil {
				want.Type = unix.F_UNLCK
				_ = l.set(r.caller, owner, want)
			}
		}
		if unsupported = errors.Is(err, syscall.ENOSYS); unsupported || errors.Is(err, syscall.ENOLCK) {
			m.config.Log.Warn("the origin takes no locks; --locks local keeps them on this node", "cause", err)
		}
		return err
	})
	if unsupported { // Here it turns nothing off, and it is the one error that HDF5 lets pass.
		return fuse.ENOSYS
	}
	return code
}

func (m *Mount) acquire(r request, interrupted <-chan struct{}, try func() error) error {
	err := try()
	if errors.Is(err, syscall.EAGAIN) {
		m.config.Group.settle() // The holder may have closed its file just now.
		err = try()
	}
	for pause := time.Millisecond; interrupted != nil && errors.Is(err, syscall.EAGAIN); pause = min(2*pause, maxLockPause) {
		select {
		case <-interrupted:
			return syscall.EINTR
		case <-m.stopping:
			return syscall.EIO
		case <-time.After(pause):
		}
		if r.Dying() { // On an old kernel, an earlier daemon may have been the one that was told.
			return syscall.EINTR
		}
		err = try()
	}
	return err
}

// revalidate makes what others did before they let go of a lock visible to its new holder.
func (m *Mount) revalidate(c caller, n *node, file *origin.File, exclusive bool) error {
	start := m.now()
	attr, err := m.origin.Stat(c.Caller, origin.Target{File: file})
	if err != nil {
		return err
	}
	var stale bool
	m.locked(func() {
		if n.file.backing != 0 {
			if !m.learn(n, attr, start) {
				m.outdate(n)
				err = origin.ErrChanged
			}
			return
		}
		if start >= n.asOf {
			m.accept(n, attr, start)
		}
		if stale = n.is(stalePages); stale && m.settled(n) && !n.file.written {
			n.flags &^= stalePages
		}
	})
	if stale {
		m.briefly(endPatience, func() { m.device.DropPages(n.id, 0) })
	}
	if exclusive && err == nil {
		m.forgetAbsent()
	}
	return err
}
