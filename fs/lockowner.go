package fs

import (
	"errors"
	"fmt"
	"math"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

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
	idle   bool // it is known to hold no lock
}

const lockKeyFormat = "lock/%d/%d/%t/%d"

func newLock(file *origin.File, n *node, owner lockOwner, fh uint64) *lock {
	return &lock{file: file, handle: fh, key: fmt.Sprintf(lockKeyFormat, n.id, owner.id, owner.flock, fh), idle: true}
}

// lostLock reports whether a handle's lock has gone with a remount of the origin. Its holder
// must not go on as if it had the file to itself.
func (h *handle) lostLock() bool {
	if h.node.file != nil {
		for _, l := range h.node.file.locks {
			if l.handle == h.id && !l.idle && l.file.Lost() {
				return true
			}
		}
	}
	return false
}

// lockFor returns the owner's descriptor, opening one if create is set.
func (m *Mount) lockFor(r request, fh uint64, owner lockOwner, create bool) (l *lock, err error) {
	n := r.node
	var base *origin.File
	m.unlockWhere(r.caller, n, func(other lockOwner, l *lock) bool { return other == owner && l.idle && l.file.Lost() })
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
	mine := newLock(file, n, owner, fh)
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
	l := newLock(old.file, r.node, owner, fh)
	var bound bool
	m.locked(func() {
		if bound = r.node.file.locks[owner] == old; bound {
			l.idle = old.idle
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
