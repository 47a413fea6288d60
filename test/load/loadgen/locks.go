package main

import (
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A counter is a file that two actors count up in, under a lock.
type counter struct {
	name         string
	lock, unlock func(fd uintptr) error
	holders      atomic.Int32
	count        atomic.Int64
}

var (
	flocked = counter{
		name:   "flock.count",
		lock:   func(fd uintptr) error { return unix.Flock(int(fd), unix.LOCK_EX) },
		unlock: func(fd uintptr) error { return unix.Flock(int(fd), unix.LOCK_UN) },
	}
	ranged = counter{
		name: "fcntl.count",
		lock: func(fd uintptr) error {
			return unix.FcntlFlock(fd, unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK})
		},
		unlock: func(fd uintptr) error {
			return unix.FcntlFlock(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
		},
	}
)

func holdFlock(a *actor) { flocked.countUp(a) }
func holdRange(a *actor) { ranged.countUp(a) }

func (c *counter) countUp(a *actor) {
	path := a.workFile(c.name)
	for a.next() {
		file := a.open(path, os.O_RDWR|os.O_CREATE)
		err := c.lock(file.Fd())
		for err == unix.EINTR { //nolint:errorlint // A bare errno. The runtime's own signals end a lock wait.
			err = c.lock(file.Fd())
		}
		a.must(os.NewSyscallError("lock", err))
		a.expect(c.holders.Add(1) == 1, "two hold the lock on %s", path)
		if count := c.count.Load(); count > 0 {
			a.same(path, a.read(path), strconv.AppendInt(nil, count, 10))
		}
		mine := c.count.Add(1)
		a.write(file, strconv.AppendInt(nil, mine, 10))
		for range a.IntN(4) {
			a.next()
		}
		a.expect(a.lockedOnOrigin(path), "the lock on %s is not held on the origin", path)
		c.holders.Add(-1)
		a.must(os.NewSyscallError("unlock", c.unlock(file.Fd())))
		a.must(file.Close())
		for c.count.Load() == mine && !a.stopping.Load() { // A waiter polls, and would starve.
			time.Sleep(rest)
		}
	}
}

// lockedOnOrigin asks for both kinds of lock, because NFS turns a flock into a range lock.
func (a *actor) lockedOnOrigin(path string) bool {
	file := a.open(a.onOrigin(path), os.O_RDWR)
	defer func() { a.must(file.Close()) }()
	probe := unix.Flock_t{Type: unix.F_WRLCK}
	a.must(unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &probe))
	return probe.Type != unix.F_UNLCK || unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
}
