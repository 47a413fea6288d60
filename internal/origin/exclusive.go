package origin

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Creation is the record of one request that makes a name exclusively. It outlives the server.
//
// Programs use O_EXCL and mkdir as locks, so EEXIST counts as success only if this very request
// may have made the name. An outage proves nothing of the kind: another node may have been first.
type Creation interface {
	// Interrupted reports whether a server died while a try was running, or after one had succeeded.
	Interrupted() bool
	// Trying is called before each try.
	Trying()
	// Failed is called after a try that made nothing.
	Failed()
}

// exclusive follows the tries of one call that makes a name.
type exclusive struct {
	record Creation // nil for a name that nobody else could want
	made   bool     // a try has succeeded, though the call failed afterwards
}

// try runs create. EEXIST counts as success if an earlier try may have made the name, and looksOurs
// finds there what that try would have made.
func (e *exclusive) try(create func() error, looksOurs func() bool) error {
	if e.made {
		return nil
	}
	if e.record != nil {
		e.record.Trying()
	}
	err := create()
	mayBeOurs := e.record == nil || e.record.Interrupted()
	if errors.Is(err, unix.EEXIST) && mayBeOurs && looksOurs() {
		err = nil
	}
	if err != nil && !mayBeOurs {
		e.record.Failed()
	}
	e.made = err == nil
	return err
}

// isEmpty reports whether a name has a file of that kind, with nothing in it yet.
func isEmpty(dir int, name string, kind uint32) bool {
	attr, err := statAt(dir, name)
	if err != nil || attr.Kind() != kind {
		return false
	}
	if attr.IsDir() {
		return attr.Nlink <= 2
	}
	return attr.Size == 0
}

// open opens a file with O_CREAT and O_EXCL.
func (e *exclusive) open(root int, t Target, flags int, mode Mode) (int, error) {
	fd := -1
	create := func() (err error) {
		fd, err = t.open(root, flags, mode)
		return err
	}
	looksOurs := func() (ours bool) {
		_ = t.Path.inParent(root, func(dir int, name string) error {
			ours = isEmpty(dir, name, unix.S_IFREG)
			return nil
		})
		return ours
	}
	if err := e.try(create, looksOurs); err != nil || fd >= 0 {
		return fd, err
	}
	return t.open(root, flags&^unix.O_EXCL, mode)
}
