package ledger

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

const mountsDir = "mounts"

// embargo says when nothing may be evicted, because the ledger does not know the whole truth.
type embargo struct {
	// undeclared are the mounts that were live when the index was read, and have not yet said
	// what they hold. Past embargoLimit eviction resumes, but inheritedPins still stay.
	undeclared    map[string]struct{}
	since         time.Time
	inheritedPins []uint64 // the ids that are pinned according to the index

	// allocation is a ballast that its client is allocating. statfs shows an unknown part of it.
	allocation *allocation
	changed    chan struct{}
}

type allocation struct {
	account *account
	number  int
	bytes   int64
	since   time.Time
}

func newEmbargo() embargo { return embargo{changed: make(chan struct{})} }

func (e *embargo) notify() {
	close(e.changed)
	e.changed = make(chan struct{})
}

// until is when the embargo ends if no client ends it earlier.
func (e *embargo) until() (end time.Time) {
	if len(e.undeclared) > 0 {
		end = e.since.Add(embargoLimit)
	}
	if e.allocation != nil && e.allocation.since.Add(embargoLimit).After(end) {
		end = e.allocation.since.Add(embargoLimit)
	}
	return end
}

func (e *embargo) inForce() bool { return time.Now().Before(e.until()) }

// unallocated is the room that a ballast may be about to take.
func (e *embargo) unallocated() int64 {
	if e.allocation == nil || time.Since(e.allocation.since) > embargoLimit {
		return 0
	}
	return e.allocation.bytes
}

func (e *embargo) declared(mount string) {
	if _, awaited := e.undeclared[mount]; awaited {
		delete(e.undeclared, mount)
		e.notify()
	}
}

// awaitEmbargo returns once eviction is allowed. It takes the lock itself.
func (l *Ledger) awaitEmbargo() {
	for {
		l.lock()
		remaining, changed := time.Until(l.embargo.until()), l.embargo.changed
		l.unlock()
		if remaining <= 0 {
			return
		}
		select {
		case <-changed:
		case <-time.After(remaining):
		case <-l.closing:
			return
		}
	}
}

// reviewEmbargo stops waiting for mounts that have ended. It takes the lock itself.
func (l *Ledger) reviewEmbargo() {
	l.lock()
	awaited := slices.Collect(maps.Keys(l.embargo.undeclared))
	l.unlock()
	ended := slices.DeleteFunc(awaited, func(mount string) bool { return mountIsLive(&l.dir, mount) })
	l.lock()
	defer l.unlock()
	for _, mount := range ended {
		l.embargo.declared(mount)
	}
	l.endInheritedPinsLocked()
}

// endInheritedPinsLocked leaves only the declared pins, once every mount has declared its own.
func (l *Ledger) endInheritedPinsLocked() {
	if len(l.embargo.undeclared) > 0 || len(l.embargo.inheritedPins) == 0 {
		return
	}
	inherited := l.embargo.inheritedPins
	l.embargo.inheritedPins = nil
	for id := range paced(l, slices.Values(inherited)) {
		if e := l.table.byID(id); e != nil {
			l.table.setPinned(e, l.accounts.pins[e.path()] > 0)
		}
	}
}

// mountsToAwait lists the live mounts that have something to declare. A mount that has never
// declared is only just starting, and may itself be waiting for room.
func mountsToAwait(dir *store.Dir) map[string]struct{} {
	awaited := map[string]struct{}{}
	names, _ := dir.Names(mountsDir)
	for _, name := range names {
		st, _ := dir.Stat(mountsDir + "/" + name)
		hasDeclared := st.Mode&unix.S_ISVTX != 0
		if hasDeclared && mountIsLive(dir, name) {
			awaited[name] = struct{}{}
		}
	}
	return awaited
}

// markDeclared has later ledgers wait for a mount. The mark is its directory's sticky bit, which
// unlike a file needs no room on the disk, and is not in the way when the directory is removed.
func markDeclared(dir *store.Dir, mount string) {
	_ = withMount(dir, mount, func(fd int) error { return unix.Fchmod(fd, unix.S_ISVTX|0o700) })
}

// mountIsLive reports whether a mount's keeper has its directory locked. The probe is a shared
// lock, which package cachedir can tell from a keeper's.
func mountIsLive(dir *store.Dir, mount string) bool {
	err := withMount(dir, mount, func(fd int) error { return unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) })
	return errors.Is(err, unix.EWOULDBLOCK)
}

func withMount(dir *store.Dir, mount string, work func(fd int) error) error {
	if mount == "" || strings.ContainsAny(mount, "/.") {
		return unix.EINVAL
	}
	return dir.With(func(dir int) error {
		fd, err := unix.Openat(dir, mountsDir+"/"+mount, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return work(fd)
	})
}
