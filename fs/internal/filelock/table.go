package filelock

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
)

// Request says who is locking which file.
type Request struct {
	origin.Caller
	Node, Handle uint64
	Owner        uint64 // the kernel's name for a process, or with Flock for an open file
	Flock        bool
	Range        unix.Flock_t
	Waits        bool // for a lock that another has

	File   *origin.File // a descriptor of the node's file; not needed to unlock
	Name   string       // the last part of its path
	Writes bool         // the handle is open for writing
}

// role says what a descriptor in the table is for. The keeper's keys have these numbers.
type role int

const (
	recordOwner role = iota // a process's record locks on the origin
	flockOwner              // an open file's flock on the origin
	localOwner              // a process's record locks on the arbiter of a shared-memory file
	hold                    // a handle's share in the mount's exclusive lock on a shared-memory file
	arbiter                 // a handle's share in the local file that takes the locks in that file's place
)

// owner is whom a descriptor belongs to. The id is a handle's for a hold or an arbiter, or else the kernel's.
type owner struct {
	role role
	id   uint64
}

func (r Request) onOrigin() owner {
	if r.Flock {
		return owner{flockOwner, r.Owner}
	}
	return owner{recordOwner, r.Owner}
}

// Keeper holds descriptors that have to outlive the server.
type Keeper interface {
	Hold(key string, fd int)
	Drop(key string)
}

// lock is an owner's descriptor of a file, on which the origin or the local kernel keeps its locks.
type lock struct {
	file   *origin.File
	owner  owner
	handle uint64 // its locks end with this handle at the latest
	key    string

	idle  bool // it is known to hold no lock
	shown bool // for a hold: this server has taken it, and has shown the last holder's bytes
}

const keyFormat = "lock/%d/%d/%d/%d"

func newLock(file *origin.File, node, handle uint64, who owner) *lock {
	key := fmt.Sprintf(keyFormat, node, who.role, who.id, handle)
	return &lock{file: file, owner: who, handle: handle, key: key, idle: true}
}

// Table is all the locks of a mount. Methods that end in Locked run inside a step.
type Table struct {
	steps    *journal.Lock
	keeper   Keeper
	writable bool
	byNode   map[uint64]map[owner]*lock
	waiters  atomic.Int64
}

// NewTable starts without locks. On a writable mount, files are opened for writing if they can be.
func NewTable(steps *journal.Lock, keeper Keeper, writable bool) *Table {
	return &Table{steps: steps, keeper: keeper, writable: writable, byNode: map[uint64]map[owner]*lock{}}
}

// AnyLocked reports whether anyone has used locks on a node since opening it.
func (t *Table) AnyLocked(node uint64) bool { return len(t.byNode[node]) > 0 }

// FlockedLocked reports whether an open file has or has had a flock. HDF5's live readers take a
// shared one, and then expect to see what a writer adds.
func (t *Table) FlockedLocked(node uint64) bool {
	return t.firstLocked(node, func(l *lock) bool { return l.owner.role == flockOwner }) != nil
}

// LostLocked reports whether a handle's lock has gone with a remount of the origin. Its holder
// must not go on as if it had the file to itself.
func (t *Table) LostLocked(node, handle uint64) bool {
	return t.firstLocked(node, func(l *lock) bool { return l.handle == handle && !l.idle && l.file.Lost() }) != nil
}

func (t *Table) firstLocked(node uint64, match func(*lock) bool) *lock {
	for _, l := range t.byNode[node] {
		if match(l) {
			return l
		}
	}
	return nil
}

func (t *Table) addLocked(node uint64, l *lock) {
	if t.byNode[node] == nil {
		t.byNode[node] = map[owner]*lock{}
	}
	t.byNode[node][l.owner] = l
}

// find returns an owner's lock, or nil.
func (t *Table) find(r Request, who owner) (found *lock) {
	t.steps.Do(func() {
		t.closeLocked(r.Caller, r.Node, func(l *lock) bool { return l.owner == who && l.idle && l.file.Lost() })
		found = t.byNode[r.Node][who]
	})
	return found
}

// open returns an owner's lock. If there is none, it opens base anew for one.
func (t *Table) open(r Request, who owner, base *origin.File) (*lock, error) {
	for {
		old := t.find(r, who)
		if old != nil && old.handle == r.Handle {
			return old, nil
		}
		l, err := t.replace(r, who, old, base)
		if l != nil || err != nil {
			return l, err
		}
	}
}

// replace gives an owner a lock that is tied to the handle which it uses now. The handle of the old
// one may be closed already, with its RELEASE still to come. It returns nil if another thread of
// the owner was quicker.
func (t *Table) replace(r Request, who owner, old *lock, base *origin.File) (*lock, error) {
	var file *origin.File
	var err error
	if old != nil {
		file = old.file
	} else if file, err = base.ForLocks(r.Caller, t.writable); err != nil {
		return nil, err
	}
	l := newLock(file, r.Node, r.Handle, who)
	var won bool
	t.steps.Do(func() {
		won = t.byNode[r.Node][who] == old
		if won {
			l.idle = old == nil || old.idle
			t.addLocked(r.Node, l)
		}
	})
	if !won {
		if old == nil {
			file.Close()
		}
		return nil, nil
	}
	err = t.giveToKeeper(r.Caller, l)
	if old != nil {
		t.keeper.Drop(old.key)
	}
	return l, err
}

func (t *Table) giveToKeeper(c origin.Caller, l *lock) error {
	return l.file.Pin(c, func(fd int) { t.keeper.Hold(l.key, fd) })
}

var flockOperations = map[int16]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}

// set takes or drops a lock without waiting. A conflict is EAGAIN.
func (t *Table) set(c origin.Caller, l *lock, want unix.Flock_t) error {
	unlocking := want.Type == unix.F_UNLCK
	if unlocking && want.Start == 0 && want.Len == 0 {
		t.steps.Do(func() { l.idle = true })
	}
	err := l.set(c, want)
	if err == nil && !unlocking {
		t.steps.Do(func() { l.idle = false })
	}
	return err
}

func (l *lock) set(c origin.Caller, want unix.Flock_t) (err error) {
	if l.owner.role == flockOwner {
		err = l.file.Flock(c, flockOperations[want.Type])
	} else {
		_, err = l.file.RangeLock(c, unix.F_OFD_SETLK, want)
	}
	if errors.Is(err, origin.ErrChanged) {
		return fmt.Errorf("the origin was remounted, and its locks went with it: %w", syscall.EIO)
	}
	return err
}

// CloseOwner drops a process's record locks on a node, as any close by that process does.
func (t *Table) CloseOwner(c origin.Caller, node, process uint64) {
	isIts := func(l *lock) bool {
		return l.owner == owner{recordOwner, process} || l.owner == owner{localOwner, process}
	}
	t.steps.Do(func() { t.closeLocked(c, node, isIts) })
}

// CloseHandle drops the locks that end with a handle. What was written through it must be on the origin by then.
func (t *Table) CloseHandle(c origin.Caller, node, handle uint64) {
	t.steps.Do(func() { t.closeLocked(c, node, func(l *lock) bool { return l.handle == handle }) })
}

// CloseAllLocked drops every lock on a node.
func (t *Table) CloseAllLocked(c origin.Caller, node uint64) {
	t.closeLocked(c, node, func(*lock) bool { return true })
}

// closeLocked unlocks before it closes, because the keeper's duplicate lasts a little longer.
func (t *Table) closeLocked(c origin.Caller, node uint64, match func(*lock) bool) {
	c.AllowStale = true // During an outage, closing has to do.
	for who, l := range t.byNode[node] {
		if !match(l) {
			continue
		}
		delete(t.byNode[node], who)
		if len(t.byNode[node]) == 0 {
			delete(t.byNode, node)
		}
		stillShared := t.firstLocked(node, func(other *lock) bool { return other.file == l.file }) != nil
		t.steps.Wake()
		t.steps.After(func() {
			if !stillShared {
				_ = l.set(c, unix.Flock_t{Type: unix.F_UNLCK})
				defer l.file.Close()
			}
			t.keeper.Drop(l.key)
		})
	}
}

// AdoptLocked takes over a descriptor that the keeper has held, if it is the lock of a handle that is still open.
func (t *Table) AdoptLocked(o *origin.Origin, key string, fd int, isOpen func(handle uint64) bool) bool {
	var node, handle uint64
	var who owner
	_, err := fmt.Sscanf(key, keyFormat, &node, &who.role, &who.id, &handle)
	if err != nil || !isOpen(handle) {
		return false
	}
	file := o.AdoptLocks(fd)
	if shared := t.sharedLocked(node, who.role); shared != nil { // This is a duplicate of that one.
		t.steps.After(file.Close)
		file = shared
	}
	l := newLock(file, node, handle, who)
	l.idle = false
	t.addLocked(node, l)
	return true
}
