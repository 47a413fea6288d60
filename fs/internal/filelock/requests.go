package filelock

import (
	"errors"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// A blocking call for a lock would hold a worker, and could not be interrupted, so the origin is polled.
// The pause between two tries grows from the first of these to the second, or to the third for each
// waiter if that is more. However many wait, the origin then gets about 200 tries a second.
const (
	firstPause   = time.Millisecond
	longPause    = 50 * time.Millisecond
	pauseForEach = 5 * time.Millisecond
)

// Mount is what taking one lock needs from the rest of the mount.
type Mount interface {
	// AwaitCloses waits for the locks of files that were closed just now, on this node, to be dropped.
	AwaitCloses()
	// Pause waits that long, or says why the request should wait no more.
	Pause(length time.Duration) error
	// Revalidate shows the locked file as others have left it. file is a descriptor of it.
	Revalidate(file *origin.File) error
	// Expire has those names, in the locked file's directory, and their files asked about again.
	Expire(names []string)
	// DatabaseIsBusy tells the user that another mount or node holds the file, since the program will not say why it waits.
	DatabaseIsBusy()
	// ForgetMissingNames has every name that was found missing looked for again.
	ForgetMissingNames()
}

// Test is F_GETLK: it returns a lock that is in the request's way, or one of the type F_UNLCK.
func (t *Table) Test(r Request) (unix.Flock_t, error) {
	var l *lock
	var err error
	if t.isHeld(r) {
		l, err = t.openLocal(r)
	} else {
		l, err = t.open(r, r.onOrigin(), r.File)
	}
	if err != nil {
		return unix.Flock_t{}, err
	}
	return l.file.RangeLock(r.Caller, unix.F_OFD_GETLK, r.Range)
}

// Unlock drops the request's range.
func (t *Table) Unlock(r Request) error {
	owners := []owner{r.onOrigin()}
	if !r.Flock {
		owners = append(owners, owner{localOwner, r.Owner})
	}
	for _, who := range owners {
		if l := t.find(r, who); l != nil {
			if err := t.set(r.Caller, l, r.Range); err != nil {
				return err
			}
		}
	}
	return nil
}

// Take gets a lock, and then shows its holder what others did before they let go of it.
// Unless the request waits, a conflict is EAGAIN.
func (t *Table) Take(r Request, m Mount) error {
	db, isSharedMemory := databaseOf(r)
	if !isSharedMemory && !t.isHeld(r) {
		return t.takeOnOrigin(r, m)
	}
	if !isSharedMemory {
		db = database{}
	}
	if err := t.takeHold(r, db, m); err != nil {
		return err
	}
	l, err := t.openLocal(r)
	if err != nil {
		return err
	}
	// A process's locks end with its FLUSH, which its close waits for, so no close needs to be awaited.
	try := func() error { return t.set(r.Caller, l, r.Range) }
	if r.Waits {
		return t.poll(m, try)
	}
	return try()
}

func (t *Table) takeOnOrigin(r Request, m Mount) error {
	l, err := t.open(r, r.onOrigin(), r.File)
	if err != nil {
		return err
	}
	if err := t.acquire(m, r.Waits, func() error { return t.set(r.Caller, l, r.Range) }); err != nil {
		return err
	}
	if err := m.Revalidate(l.file); err != nil {
		r.Range.Type = unix.F_UNLCK
		_ = t.set(r.Caller, l, r.Range)
		return err
	}
	if r.Range.Type == unix.F_WRLCK { // The last holder may have made the file that this one is about to look for.
		m.ForgetMissingNames()
	}
	return nil
}

// acquire calls try, which takes a lock on the origin, until that is not refused or the request is not to wait.
func (t *Table) acquire(m Mount, waits bool, try func() error) error {
	err := try()
	if !errors.Is(err, syscall.EAGAIN) {
		return err
	}
	m.AwaitCloses()
	if waits {
		return t.poll(m, try)
	}
	return try()
}

func (t *Table) poll(m Mount, try func() error) error {
	t.waiters.Add(1)
	defer t.waiters.Add(-1)
	pauses := backoff.ExponentialBackOff{InitialInterval: firstPause, Multiplier: 2}
	for {
		if err := try(); !errors.Is(err, syscall.EAGAIN) {
			return err
		}
		pauses.MaxInterval = max(longPause, time.Duration(t.waiters.Load())*pauseForEach)
		if err := m.Pause(pauses.NextBackOff()); err != nil {
			return err
		}
	}
}
