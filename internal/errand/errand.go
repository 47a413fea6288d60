// Package errand runs a few system calls that may never return, such as a look at a hung
// origin, under a time limit and optionally as another user.
package errand

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/control"
)

// ErrLate means that the work is still running, and that nobody waits for it any more.
var ErrLate = errors.New("no answer")

// Run does work as the given user (nil: as ourselves), and waits at most limit for it.
// Goroutines that work starts do not act as that user.
func Run[T any](limit time.Duration, as *control.Identity, work func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		var result outcome
		if as != nil {
			result.err = become(as)
		}
		if result.err == nil {
			result.value, result.err = work()
		}
		done <- result
	}()
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case result := <-done:
		return result.value, result.err
	case <-timer.C:
		var none T
		return none, fmt.Errorf("%w in %v", ErrLate, limit)
	}
}

// Do is Run for work without a result.
func Do(limit time.Duration, as *control.Identity, work func() error) error {
	_, err := Run(limit, as, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

// become changes this thread's identity for good: the thread ends with its goroutine.
func become(user *control.Identity) error {
	if unix.Geteuid() != 0 && int(user.UID) == unix.Geteuid() {
		return nil
	}
	runtime.LockOSThread()
	groups := make([]int, len(user.Groups))
	for i, group := range user.Groups {
		groups[i] = int(group)
	}
	err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(int(user.GID)), unix.Setfsuid(int(user.UID)))
	// setfsuid reports no failure; asking again does.
	if now, _ := unix.SetfsuidRetUid(-1); err == nil && now != int(user.UID) {
		err = unix.EPERM
	}
	if err != nil {
		return fmt.Errorf("act as user %d: %w", user.UID, err)
	}
	return nil
}
