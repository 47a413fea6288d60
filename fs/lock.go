package fs

import (
	"errors"
	"fmt"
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

// lockOwner is the kernel's name for a process, or for an open file.
type lockOwner struct {
	id    uint64
	flock bool
}

// lock is an owner's own descriptor of a file, on which the origin keeps its locks.
type lock struct {
	file   *origin.File
	handle uint64 // its locks end with this handle at the latest
	key    string
}

const lockKeyFormat = "lock/%d/%d/%t/%d"

// lockFor returns the owner's descriptor, opening one if create is set.
func (m *Mount) lockFor(r request, fh uint64, owner lockOwner, create bool) (l *lock, err error) {
	n := r.node
	var base *origin.File
	m.locked(func() {
		if h := m.handles[fh]; h == nil {
			err = syscall.EBADF
		} else if l, base = n.file.locks[owner], h.origin; base == nil {
			base = m.sourceOf(n)
		}
	})
	if l != nil && l.handle == fh || err != nil || !create {
		return l, err
	}
	if l != nil {
		return m.rebind(r, l, fh, owner)
	}
	file, err := base.ForLocks(r.Caller, !m.config.ReadOnly)
	if err != nil {
		return nil, err
	}
	mine := &lock{file, fh, fmt.Sprintf(lockKeyFormat, n.id, owner.id, owner.flock, fh)}
	m.locked(func() {
		if l = n.file.locks[owner]; l == nil {
			l = mine
			n.file.addLock(owner, l)
		}
	})
	if l != mine { // Another thread of the owner was quicker.
		file.Close()
		return l, nil
	}
	return l, file.Pin(r.Caller, func(fd int) { m.config.Keeper.Hold(l.key, fd) })
}

// rebind ties an owner's locks to the handle that it uses now. The last may be closed already,
// with its RELEASE still to come.
func (m *Mount) rebind(r request, old *lock, fh uint64, owner lockOwner) (*lock, error) {
	l := &lock{old.file, fh, fmt.Sprintf(lockKeyFormat, r.node.id, owner.id, owner.flock, fh)}
	var bound bool
	m.locked(func() {
		if bound = r.node.file.locks[owner] == old; bound {
			r.node.file.addLock(owner, l)
		}
	})
	if !bound {
		return m.lockFor(r, fh, owner, true)
	}
	defer m.config.Keeper.Drop(old.key)
	return l, l.file.Pin(r.Caller, func(fd int) { m.config.Keeper.Hold(l.key, fd) })
}

func (f *file) addLock(owner lockOwner, l *lock) {
	if f.locks == nil {
		f.locks = map[lockOwner]*lock{}
	}
	f.locks[owner] = l
}

// closeLock drops an owner's locks. Closing alone would not do: the keeper's duplicate lasts longer.
func (m *Mount) closeLock(c caller, n *node, owner lockOwner) {
	l := n.file.locks[owner]
	delete(n.file.locks, owner)
	m.after(func() {
		_ = l.set(c.impatient(true), owner, unix.Flock_t{Type: unix.F_UNLCK})
		m.config.Keeper.Drop(l.key)
		l.file.Close()
	})
}

func rangeOf(in *fuse.FileLock) unix.Flock_t {
	lock := unix.Flock_t{Type: int16(in.Typ), Start: int64(in.Start)}
	if in.End < math.MaxInt64 {
		lock.Len = int64(in.End-in.Start) + 1
	}
	return lock
}

func (l *lock) set(c caller, owner lockOwner, want unix.Flock_t) error {
	var err error
	if owner.flock {
		how := map[int16]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}
		err = l.file.Flock(c.Caller, how[want.Type])
	} else {
		_, err = l.file.RangeLock(c.Caller, unix.F_OFD_SETLK, want)
	}
	if errors.Is(err, origin.ErrChanged) { // The origin was remounted, and the locks went with it.
		return syscall.EIO
	}
	return err
}

func (m *Mount) unlockWhere(c caller, n *node, match func(lockOwner, *lock) bool) {
	m.locked(func() {
		if n.file == nil {
			return
		}
		for owner, l := range n.file.locks {
			if match(owner, l) {
				m.closeLock(c, n, owner)
			}
		}
	})
}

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
			return l.set(r.caller, owner, want)
		}
		if err = m.acquire(r, interrupted, func() error { return l.set(r.caller, owner, want) }); err == nil {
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
