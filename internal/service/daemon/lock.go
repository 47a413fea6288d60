package daemon

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/proc"
	"stagefs/internal/sys/process"
)

// lock is what makes this the cache's only daemon: a flock on the directory, and an abstract
// socket name, which outlasts the directory's removal.
//
// Both belong to a [proc.PrivateThread], so a killed daemon lets go of them at once, even if
// another of its threads is stuck on the cache disk. Only a frozen cgroup of version 1 keeps a killed
// daemon as it is. That daemon dies as it thaws, so its successor goes ahead under a name of its own,
// and takes the flock when that comes free.
type lock struct {
	dir      string
	thread   *proc.PrivateThread
	lifeline *os.File // reaches its end when that thread dies
	held     int      // the directory, in the thread's table
	// killed are the earlier daemons that still had a name when this one started.
	killed   []int
	awaiting sync.Once // starts lockWhenFree
}

func takeLock(spec control.CacheSpec) (*lock, error) {
	lifeline, thread, err := process.NewLifeline()
	if err != nil {
		return nil, fmt.Errorf("the daemon cannot start: %w", err)
	}
	l := &lock{dir: string(spec.Dir), thread: thread, lifeline: lifeline, held: -1}
	if err := l.takeName(string(spec.Address) + ".lock"); err != nil {
		return nil, err
	}
	err = l.acquire()
	if errors.Is(err, ErrBusy) { // Any other failure only stops caching.
		return nil, err
	}
	return l, nil
}

// takeName binds the name, or else a random one below it, and gives ErrBusy if a daemon that can run
// has any other of them. Of two daemons that start together, the later one sees the earlier.
// Any user can bind any name, so those of other users count for nothing.
func (l *lock) takeName(first string) error {
	own := first
	if l.thread.Do(func() error { return bindName(own) }) != nil {
		if pid, found := rpc.HolderOf(first); found && !proc.Killed(pid) {
			return ErrBusy
		}
		own = first + "/" + rand.Text()
		if err := l.thread.Do(func() error { return bindName(own) }); err != nil {
			return fmt.Errorf("the daemon cannot start: %w", err)
		}
	}
	names, _ := rpc.Address(first).Names()
	for _, name := range append(names, first) {
		if name == own {
			continue
		}
		pid, found := rpc.HolderOf(name)
		if found && !proc.Killed(pid) {
			return ErrBusy
		}
		if found {
			l.killed = append(l.killed, pid)
		}
	}
	return nil
}

// bindName holds an abstract socket name until the thread dies.
func bindName(name string) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = unix.Bind(fd, &unix.SockaddrUnix{Name: name})
	if err == nil {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return err
}

// acquire makes the directory if it is missing, and locks it.
func (l *lock) acquire() error {
	err := cachedir.Prepare(l.dir)
	if err != nil && !cachedir.DiskFault(err) {
		return err
	}
	err = l.thread.Do(l.lockDirectory)
	if errors.Is(err, ErrBusy) && slices.ContainsFunc(l.killed, proc.Killed) {
		l.awaiting.Do(func() { go l.lockWhenFree() })
		return nil
	}
	return err
}

func (l *lock) lockWhenFree() {
	for errors.Is(l.thread.Do(l.lockDirectory), ErrBusy) {
		time.Sleep(diskPatience)
	}
}

// lockDirectory runs on the lock's thread.
func (l *lock) lockDirectory() error {
	fd, err := unix.Open(l.dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	if sameFile(fd, l.held) {
		return unix.Close(fd)
	}
	_ = unix.Close(l.held)
	l.held = -1
	err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		l.held = fd
		return nil
	}
	_ = unix.Close(fd)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrBusy
	}
	return err
}

func sameFile(a, b int) bool {
	var statA, statB unix.Stat_t
	if unix.Fstat(a, &statA) != nil || unix.Fstat(b, &statB) != nil {
		return false
	}
	return statA.Dev == statB.Dev && statA.Ino == statB.Ino
}
