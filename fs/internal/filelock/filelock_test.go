package filelock

import (
	"errors"
	"log/slog"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
)

const node = 7

// testMount is one mount's table, with its keeper. No request of it may wait.
type testMount struct {
	*Table
	t      *testing.T
	origin *origin.Origin
	held   map[string]int

	revalidated int
	expired     []string
}

func (m *testMount) Hold(key string, fd int) { m.held[key] = m.duplicate(fd) }

func (m *testMount) Drop(key string) {
	m.must(unix.Close(m.held[key]))
	delete(m.held, key)
}

var errWouldWait = errors.New("it would wait")

func (*testMount) AwaitCloses()                    {}
func (*testMount) Pause(time.Duration) error       { return errWouldWait }
func (*testMount) DatabaseIsBusy()                 {}
func (*testMount) ForgetMissingNames()             {}
func (m *testMount) Expire(names []string)         { m.expired = names }
func (m *testMount) Revalidate(*origin.File) error { m.revalidated++; return nil }

func (m *testMount) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *testMount) duplicate(fd int) int {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	m.must(err)
	return copied
}

func twoMounts(t *testing.T) (a, b *testMount) {
	dir := t.TempDir()
	mount := func() *testMount {
		m := &testMount{t: t, held: map[string]int{}}
		root, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		m.must(err)
		m.origin = origin.New(origin.Config{Root: root, Local: true, Log: slog.New(slog.DiscardHandler)})
		t.Cleanup(m.origin.Close)
		m.Table = NewTable(journal.NewLock(func() {}), m, true)
		return m
	}
	return mount(), mount()
}

// takeOver replaces the table with one that has only what the keeper holds.
func (m *testMount) takeOver() {
	m.Table = NewTable(journal.NewLock(func() {}), m, true)
	m.steps.Do(func() {
		for key, fd := range m.held {
			if !m.AdoptLocked(m.origin, key, m.duplicate(fd), func(uint64) bool { return true }) {
				m.t.Errorf("%s was not adopted", key)
			}
		}
	})
}

// request is for one byte, by a process whose handle has the same number.
func (m *testMount) request(process uint64, name string, kind int16, at int64) Request {
	opened, err := m.origin.Open(origin.Caller{}, origin.Target{Path: origin.At(name)}, unix.O_RDWR|unix.O_CREAT, origin.Mode{Bits: 0o644})
	m.must(err)
	m.t.Cleanup(opened.File.Close)
	wanted := unix.Flock_t{Type: kind, Start: at, Len: 1}
	return Request{Node: node, Handle: process, Owner: process, Range: wanted, File: opened.File, Name: name, Writes: true}
}

func (m *testMount) expectTake(want error, process uint64, name string, kind int16, at int64) {
	m.t.Helper()
	if err := m.Take(m.request(process, name, kind, at), m); !errors.Is(err, want) {
		m.t.Fatalf("process %d, byte %d of %s: got %v, want %v", process, at, name, err, want)
	}
}

func (m *testMount) expectInTheWay(want int16, process uint64, name string, at int64) {
	m.t.Helper()
	found, err := m.Test(m.request(process, name, unix.F_WRLCK, at))
	if err != nil || found.Type != want {
		m.t.Fatalf("process %d finds the type %d at byte %d, not %d: %v", process, found.Type, at, want, err)
	}
}

func TestOrdinaryLocksAreTheOriginsOwn(t *testing.T) {
	// These have the name or the byte of a shared-memory file, but not both.
	for name, at := range map[string]int64{"table": 128, "db-shm": 0, "package-lock": 1} {
		a, b := twoMounts(t)
		a.expectTake(nil, 1, name, unix.F_RDLCK, at)
		b.expectTake(nil, 1, name, unix.F_RDLCK, at)
		b.expectTake(syscall.EAGAIN, 1, name, unix.F_WRLCK, at)
		a.must(a.Unlock(a.request(1, name, unix.F_UNLCK, at)))
		b.expectTake(nil, 1, name, unix.F_WRLCK, at)
	}
}

func TestAMountArbitratesTheSQLiteIndexThatItHolds(t *testing.T) {
	const name = "db-shm"
	a, b := twoMounts(t)
	a.expectTake(nil, 1, name, unix.F_RDLCK, 128)
	a.expectTake(nil, 1, name, unix.F_WRLCK, 120)
	if a.revalidated != 1 || !slices.Equal(a.expired, []string{"db", "db-wal"}) {
		t.Errorf("two locks revalidated %d times, and expired %q", a.revalidated, a.expired)
	}
	for range 2 {
		a.expectInTheWay(unix.F_RDLCK, 2, name, 128)
		a.expectTake(nil, 2, name, unix.F_RDLCK, 128)
		a.expectTake(syscall.EAGAIN, 2, name, unix.F_WRLCK, 120)
		b.expectInTheWay(unix.F_WRLCK, 1, name, 128)
		b.expectTake(syscall.EAGAIN, 1, name, unix.F_RDLCK, 128)
		a.takeOver()
	}
	a.CloseOwner(origin.Caller{}, node, 1)
	a.expectTake(nil, 2, name, unix.F_WRLCK, 120)
}

// A mapping outlives its descriptor, and its dirty pages are written only before the RELEASE.
func TestAHoldLastsUntilItsLastHandleIsReleased(t *testing.T) {
	const name = "lock.mdb"
	a, b := twoMounts(t)
	a.expectTake(nil, 1, name, unix.F_RDLCK, 0)
	a.expectTake(nil, 2, name, unix.F_RDLCK, 0)
	a.takeOver()
	for _, process := range []uint64{1, 2} {
		a.CloseOwner(origin.Caller{}, node, process)
		b.expectTake(errWouldWait, 1, name, unix.F_WRLCK, 0)
		a.CloseHandle(origin.Caller{}, node, process)
	}
	b.expectTake(nil, 1, name, unix.F_WRLCK, 0)
	if len(a.held) > 0 {
		t.Errorf("the keeper still holds %v", a.held)
	}
}
