package filelock

import (
	"cmp"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// SQLite locks the bytes from 120 to 128 of its WAL index, and LMDB begins with the first of its lock file.
const (
	firstSQLiteByte = 120
	lastSQLiteByte  = 128
)

// database is what a lock on a shared-memory file stands for.
type database struct {
	files []string // the names of its other files, in the same directory
	// waitsToTry makes even a call that does not wait, wait for the hold. LMDB tries for a write lock, and
	// sets the file up if it gets that. If not, it waits for a read lock and trusts the file, which a mount
	// that was killed has left older than the data.
	waitsToTry bool
}

// databaseOf reports whether a request is one with which SQLite or LMDB begins to use a shared-memory file.
func databaseOf(r Request) (database, bool) {
	start, length := r.Range.Start, r.Range.Len
	if r.Flock || !r.Writes || length == 0 {
		return database{}, false
	}
	if name, isIndex := strings.CutSuffix(r.Name, "-shm"); isIndex {
		return database{files: []string{name, name + "-wal"}}, start >= firstSQLiteByte && start+length-1 <= lastSQLiteByte
	}
	data, isLockFile := strings.CutSuffix(r.Name, "-lock")
	if r.Name == "lock.mdb" {
		data, isLockFile = "data.mdb", true
	}
	return database{files: []string{data}, waitsToTry: true}, isLockFile && start == 0 && length == 1
}

// isHeld reports whether the arbiter takes a request's lock, because the mount holds its file.
func (t *Table) isHeld(r Request) (held bool) {
	t.steps.Do(func() {
		held = !r.Flock && t.firstLocked(r.Node, func(l *lock) bool { return l.owner.role == hold && !l.idle }) != nil
	})
	return held
}

// takeHold has the mount hold a file for as long as the request's handle is open, and shows the
// mount's processes what the last holder has left.
func (t *Table) takeHold(r Request, db database, m Mount) error {
	l, err := t.share(r, hold, func() (*origin.File, error) { return r.File.ForLocks(r.Caller, true) })
	if err != nil {
		return err
	}
	var shown bool
	t.steps.Do(func() { shown = l.shown })
	if shown {
		return nil
	}
	// On the shared descriptor this changes nothing if the mount has the lock already.
	wholeFile := unix.Flock_t{Type: unix.F_WRLCK}
	try := func() error { return t.set(r.Caller, l, wholeFile) }
	err = t.acquire(m, false, try)
	if errors.Is(err, unix.EAGAIN) {
		m.DatabaseIsBusy()
		if r.Waits || db.waitsToTry {
			err = t.poll(m, try)
		}
	}
	if err != nil {
		return err
	}
	if err := m.Revalidate(l.file); err != nil {
		return err
	}
	m.Expire(db.files)
	t.steps.Do(func() { l.shown = true })
	return nil
}

// openLocal returns the lock of a request's process on the arbiter.
func (t *Table) openLocal(r Request) (*lock, error) {
	shared, err := t.share(r, arbiter, r.File.NewStandIn)
	if err != nil {
		return nil, err
	}
	return t.open(r, owner{localOwner, r.Owner}, shared.file)
}

// share gives a handle its share in the node's hold or arbiter. The first one calls create.
func (t *Table) share(r Request, in role, create func() (*origin.File, error)) (*lock, error) {
	who := owner{in, r.Handle}
	if l := t.find(r, who); l != nil {
		return l, nil
	}
	l := t.join(r, who, nil)
	if l == nil {
		file, err := create()
		if err != nil {
			return nil, err
		}
		l = t.join(r, who, file)
		if l.file != file { // Another request was quicker.
			file.Close()
		}
	}
	return l, t.giveToKeeper(r.Caller, l)
}

// join adds a share in the descriptor that the node has in that role, or else in created if that is not nil.
func (t *Table) join(r Request, who owner, created *origin.File) (l *lock) {
	t.steps.Do(func() {
		l = t.byNode[r.Node][who]
		file := cmp.Or(t.sharedLocked(r.Node, who.role), created)
		if l == nil && file != nil {
			l = newLock(file, r.Node, r.Handle, who)
			t.addLocked(r.Node, l)
		}
	})
	return l
}

// sharedLocked returns a node's hold or arbiter, or nil. In other roles no descriptor is shared.
func (t *Table) sharedLocked(node uint64, in role) *origin.File {
	if in != hold && in != arbiter {
		return nil
	}
	if l := t.firstLocked(node, func(l *lock) bool { return l.owner.role == in }); l != nil {
		return l.file
	}
	return nil
}
