package daemon

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/base/peercred"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/process"
)

// lock is what makes this the cache's only daemon: a flock on the directory, and an abstract
// socket name, which outlasts the directory's removal.
//
// Both belong to a [process.Thread], so a killed daemon lets go of them at once, even if
// another of its threads is stuck on the cache disk.
type lock struct {
	dir      string
	thread   *process.Thread
	lifeline *os.File // reaches its end when that thread dies
	held     int      // the directory, in the thread's table
}

func takeLock(spec control.CacheSpec) (*lock, error) {
	lifeline, thread, err := process.NewLifeline()
	if err != nil {
		return nil, fmt.Errorf("the daemon cannot start: %w", err)
	}
	l := &lock{dir: string(spec.Dir), thread: thread, lifeline: lifeline, held: -1}
	if err := thread.Do(func() error { return bindName(string(spec.Address) + ".lock") }); err != nil {
		return nil, err
	}
	err = l.acquire()
	if errors.Is(err, ErrBusy) { // Any other failure only stops caching.
		return nil, err
	}
	return l, nil
}

// bindName holds an abstract socket name until the thread dies, or gives ErrBusy if another daemon
// has it. Any user can bind any name, so a name that another user holds is ignored, and the flock
// alone then keeps a second daemon out.
func bindName(name string) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("the daemon cannot start: %w", err)
	}
	address := &unix.SockaddrUnix{Name: name}
	if unix.Bind(fd, address) == nil {
		return unix.Listen(fd, unix.SOMAXCONN)
	}
	defer unix.Close(fd)
	if unix.Connect(fd, address) != nil {
		return nil
	}
	holder, err := peercred.OfFD(fd)
	if err == nil && int(holder.Uid) == os.Geteuid() {
		return ErrBusy
	}
	return nil
}

// acquire makes the directory if it is missing, and locks it.
func (l *lock) acquire() error {
	err := cachedir.Prepare(l.dir)
	if err != nil && !cachedir.DiskFault(err) {
		return err
	}
	return l.thread.Do(l.lockDirectory)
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
