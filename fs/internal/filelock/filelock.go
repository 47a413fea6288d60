// Package filelock takes programs' flock and fcntl locks on the origin.
//
// The origin's locks belong to an open file, so each owner gets a descriptor of its own. The keeper
// holds a duplicate, under a key that says whose it is, so locks outlive the server without a journal.
package filelock

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/step"
	"stagefs/internal/origin"
)

// Owner is the kernel's name for a process, or with Flock for an open file.
type Owner struct {
	ID    uint64
	Flock bool
}

// Request says who is locking which file.
type Request struct {
	origin.Caller
	Node, Handle uint64
	Owner        Owner
}

// Keeper holds descriptors that have to outlive the server.
type Keeper interface {
	Hold(key string, fd int)
	Drop(key string)
}

// Lock is an owner's own descriptor of a file, on which the origin keeps its locks.
type Lock struct {
	File *origin.File

	owner  Owner
	handle uint64 // its locks end with this handle at the latest
	key    string
	idle   bool // it is known to hold no lock
}

const keyFormat = "lock/%d/%d/%t/%d"

func newLock(file *origin.File, r Request) *Lock {
	key := fmt.Sprintf(keyFormat, r.Node, r.Owner.ID, r.Owner.Flock, r.Handle)
	return &Lock{File: file, owner: r.Owner, handle: r.Handle, key: key, idle: true}
}

// Table is all the locks of a mount. Methods that end in Locked run inside a step.
type Table struct {
	lock     *step.Lock
	keeper   Keeper
	writable bool
	byNode   map[uint64]map[Owner]*Lock
}

// NewTable starts without locks. On a writable mount, files are opened for writing if they can be.
func NewTable(lock *step.Lock, keeper Keeper, writable bool) *Table {
	return &Table{lock: lock, keeper: keeper, writable: writable, byNode: map[uint64]map[Owner]*Lock{}}
}

// AnyLocked reports whether anyone has used locks on a node since opening it.
func (t *Table) AnyLocked(node uint64) bool { return len(t.byNode[node]) > 0 }

// FlockedLocked reports whether an open file has or has had a flock. HDF5's live readers take a
// shared one, and then expect to see what a writer adds.
func (t *Table) FlockedLocked(node uint64) bool {
	for owner := range t.byNode[node] {
		if owner.Flock {
			return true
		}
	}
	return false
}

// LostLocked reports whether a handle's lock has gone with a remount of the origin. Its holder
// must not go on as if it had the file to itself.
func (t *Table) LostLocked(node, handle uint64) bool {
	for _, l := range t.byNode[node] {
		if l.handle == handle && !l.idle && l.File.Lost() {
			return true
		}
	}
	return false
}

func (t *Table) addLocked(node uint64, l *Lock) {
	if t.byNode[node] == nil {
		t.byNode[node] = map[Owner]*Lock{}
	}
	t.byNode[node][l.owner] = l
}

// Find returns the owner's lock, or nil.
func (t *Table) Find(r Request) (l *Lock) {
	t.lock.Do(func() {
		t.closeLocked(r.Caller, r.Node, func(l *Lock) bool { return l.owner == r.Owner && l.idle && l.File.Lost() })
		l = t.byNode[r.Node][r.Owner]
	})
	return l
}

// Open returns the owner's lock. If there is none, it opens base anew for one.
func (t *Table) Open(r Request, base *origin.File) (*Lock, error) {
	for {
		old := t.Find(r)
		if old != nil && old.handle == r.Handle {
			return old, nil
		}
		l, err := t.replace(r, old, base)
		if l != nil || err != nil {
			return l, err
		}
	}
}

// replace gives an owner a lock that is tied to the handle which it uses now. The handle of the old
// one may be closed already, with its RELEASE still to come. It returns nil if another thread of
// the owner was quicker.
func (t *Table) replace(r Request, old *Lock, base *origin.File) (l *Lock, err error) {
	if old != nil {
		l = newLock(old.File, r)
	} else {
		file, err := base.ForLocks(r.Caller, t.writable)
		if err != nil {
			return nil, err
		}
		l = newLock(file, r)
	}
	var won bool
	t.lock.Do(func() {
		won = t.byNode[r.Node][r.Owner] == old
		if won {
			l.idle = old == nil || old.idle
			t.addLocked(r.Node, l)
		}
	})
	if !won {
		if old == nil {
			l.File.Close()
		}
		return nil, nil
	}
	err = l.File.Pin(r.Caller, func(fd int) { t.keeper.Hold(l.key, fd) })
	if old != nil {
		t.keeper.Drop(old.key)
	}
	return l, err
}

var flockOperations = map[int16]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}

// Set takes or drops a lock without waiting. A conflict is EAGAIN.
func (t *Table) Set(c origin.Caller, l *Lock, want unix.Flock_t) error {
	unlocking := want.Type == unix.F_UNLCK
	if unlocking && want.Start == 0 && want.Len == 0 {
		t.lock.Do(func() { l.idle = true })
	}
	err := l.set(c, want)
	if err == nil && !unlocking {
		t.lock.Do(func() { l.idle = false })
	}
	return err
}

func (l *Lock) set(c origin.Caller, want unix.Flock_t) (err error) {
	if l.owner.Flock {
		err = l.File.Flock(c, flockOperations[want.Type])
	} else {
		_, err = l.File.RangeLock(c, unix.F_OFD_SETLK, want)
	}
	if errors.Is(err, origin.ErrChanged) { // The origin was remounted, and the locks went with it.
		return syscall.EIO
	}
	return err
}

// CloseOwner drops a process's record locks on a node, as any close by that process does.
func (t *Table) CloseOwner(c origin.Caller, node, owner uint64) {
	t.lock.Do(func() { t.closeLocked(c, node, func(l *Lock) bool { return l.owner == Owner{ID: owner} }) })
}

// CloseHandle drops the locks that end with a handle.
func (t *Table) CloseHandle(c origin.Caller, node, handle uint64) {
	t.lock.Do(func() { t.closeLocked(c, node, func(l *Lock) bool { return l.handle == handle }) })
}

// CloseAllLocked drops every lock on a node.
func (t *Table) CloseAllLocked(c origin.Caller, node uint64) {
	t.closeLocked(c, node, func(*Lock) bool { return true })
}

// closeLocked unlocks before it closes, because the keeper's duplicate lasts a little longer.
func (t *Table) closeLocked(c origin.Caller, node uint64, match func(*Lock) bool) {
	c.AllowStale = true // During an outage, closing has to do.
	for owner, l := range t.byNode[node] {
		if !match(l) {
			continue
		}
		delete(t.byNode[node], owner)
		if len(t.byNode[node]) == 0 {
			delete(t.byNode, node)
		}
		t.lock.Wake()
		t.lock.After(func() {
			_ = l.set(c, unix.Flock_t{Type: unix.F_UNLCK})
			t.keeper.Drop(l.key)
			l.File.Close()
		})
	}
}

// AdoptLocked takes over a descriptor that the keeper has held, if it is the lock of a handle that is still open.
func (t *Table) AdoptLocked(o *origin.Origin, key string, fd int, isOpen func(handle uint64) bool) bool {
	var r Request
	_, err := fmt.Sscanf(key, keyFormat, &r.Node, &r.Owner.ID, &r.Owner.Flock, &r.Handle)
	if err != nil || !isOpen(r.Handle) {
		return false
	}
	l := newLock(o.AdoptLocks(fd), r)
	l.idle = false
	t.addLocked(r.Node, l)
	return true
}
