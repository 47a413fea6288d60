package request

import (
	"fmt"
	"syscall"
	"time"

	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
	"stagefs/internal/sys/await"
)

var (
	errStopping = fmt.Errorf("the mount is ending: %w", syscall.EIO)
	errTimeout  = fmt.Errorf("--timeout ran out while another call had the file: %w", syscall.EIO)
)

// Waiter lets a caller wait for another's work on the origin, for as long as it would wait for its own.
type Waiter struct {
	lock     *journal.Lock
	down     func() error
	timeout  time.Duration
	stopping <-chan struct{}
}

// NewWaiter takes the test whether the origin is down. A timeout of zero sets no limit.
func NewWaiter(lock *journal.Lock, down func() error, timeout time.Duration, stopping <-chan struct{}) Waiter {
	return Waiter{lock: lock, down: down, timeout: timeout, stopping: stopping}
}

// Await waits until ready, which runs as a step, is true. Whatever makes it true must wake the lock.
func (w Waiter) Await(c Caller, ready func() bool) error { return w.lock.Await(w.GiveUp(c), ready) }

// GiveUp returns what to ask during a wait that begins now.
func (w Waiter) GiveUp(c Caller) func() error {
	start := time.Now()
	return func() error {
		switch {
		case w.Stopping():
			return errStopping
		case c.Dying != nil && c.Dying():
			return syscall.EINTR
		case c.AllowStale && w.down() != nil:
			return origin.ErrUnavailable
		case w.timeout > 0 && time.Since(start) > w.timeout:
			return errTimeout
		}
		return nil
	}
}

// Stopping reports whether the mount is ending.
func (w Waiter) Stopping() bool { return await.Happened(w.stopping) }
