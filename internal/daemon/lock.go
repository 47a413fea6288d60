package daemon

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/cachedir"
	"stagefs/internal/control"
)

// lock is what makes this the cache's only daemon: a flock on the directory, and an abstract
// socket name, which outlasts the directory's removal.
//
// A killed process keeps its descriptors for as long as any thread is stuck on the origin. So
// these belong to a thread with a descriptor table of its own, which dies at once.
type lock struct {
	dir      string
	lifeline *os.File // reaches its end when that thread dies
	calls    chan func()
	held     int // the directory, in the thread's table
}

func takeLock(spec control.CacheSpec) (*lock, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return nil, fmt.Errorf("the daemon cannot start: %w", err)
	}
	l := &lock{dir: string(spec.Dir), lifeline: os.NewFile(uintptr(pipe[0]), "lifeline"), calls: make(chan func()), held: -1}
	go l.runThread()
	if l.onThread(func() error { return keepOnly(pipe[1]) }) == nil {
		_ = unix.Close(pipe[1])
	}
	if err := l.onThread(func() error { return bindName(string(spec.Address) + ".lock") }); err != nil {
		return nil, err
	}
	if err := l.claim(); errors.Is(err, ErrBusy) { // Any other failure only stops caching.
		return nil, err
	}
	return l, nil
}

func (l *lock) runThread() {
	runtime.LockOSThread()
	for call := range l.calls {
		call()
	}
}

func (l *lock) onThread(work func() error) error {
	done := make(chan error)
	l.calls <- func() { done <- work() }
	return <-done
}

// keepOnly gives the thread its own table, with one descriptor and those that Go's scheduler
// uses from any thread.
func keepOnly(keep int) error {
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	highest, scheduler := 0, map[int]bool{}
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		target, _ := os.Readlink("/proc/self/fd/" + entry.Name())
		highest, scheduler[fd] = max(highest, fd), strings.HasPrefix(target, "anon_inode:")
	}
	if err := unix.Unshare(unix.CLONE_FILES); err != nil {
		return err
	}
	for fd := 3; fd <= highest+8; fd++ { // A few may have been opened since the listing.
		if fd != keep && !scheduler[fd] {
			_ = unix.Close(fd)
		}
	}
	return nil
}

// bindName takes an abstract name for good. If another user has taken it, the flock has to do.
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
	if unix.Connect(fd, address) == nil {
		if peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && int(peer.Uid) == os.Geteuid() {
			return ErrBusy
		}
	}
	return nil
}

// claim makes the directory if it is missing, and locks it.
func (l *lock) claim() error {
	if err := cachedir.Prepare(l.dir); err != nil && !cachedir.DiskFault(err) {
		return err
	}
	return l.onThread(func() error {
		fd, err := unix.Open(l.dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		var old, now unix.Stat_t
		if unix.Fstat(l.held, &old) == nil && unix.Fstat(fd, &now) == nil && old.Dev == now.Dev && old.Ino == now.Ino {
			return unix.Close(fd)
		}
		_ = unix.Close(l.held)
		if l.held, err = fd, unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return nil
		}
		_ = unix.Close(fd)
		if l.held = -1; errors.Is(err, unix.EWOULDBLOCK) {
			return ErrBusy
		}
		return err
	})
}
