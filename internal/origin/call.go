package origin

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// quickTries is how often a call is tried before an error counts as the file's own.
const quickTries = 3

// Caller says for whom a call is made, and how long it may wait.
type Caller struct {
	As *Identity // nil: the server's own user
	// Dying is polled while waiting. Once it is true the call gives EINTR.
	Dying func() bool
	// AllowStale callers have an older answer to fall back on. They get ErrUnavailable while
	// the origin is down, but never because it is slow.
	AllowStale bool
	// Repeat says that the same change may have been made already, by a server that died.
	Repeat bool
	// Creation, if any, keeps track of a call that makes a name exclusively.
	Creation Creation

	memo Memo
}

// effect says what it means to repeat a call.
type effect int

const (
	reads   effect = iota // harmless
	changes               // must not overtake an earlier try that is still running
	syncs                 // its error is the only report of lost data
)

// operation is one call. run gets the root, and whether an earlier try may have taken effect.
type operation[T any] struct {
	effect  effect
	file    fileKey // zero if the call is about no one file, or may rightly take long
	run     func(root int, again bool) (T, error)
	discard func(T) // frees a result that nobody waited for
	// unconfirmed, if any, reports whether the file has writes that the origin has not confirmed.
	unconfirmed func() bool
}

type outcome[T any] struct {
	value T
	err   error
}

var (
	errRemounted = errors.New("the origin was opened anew")
	errClosed    = fmt.Errorf("the mount is ending: %w", syscall.EIO)
	errKilled    = fmt.Errorf("the program is being killed: %w", syscall.EINTR)
)

// gaveUp is the EIO of a wait that has run out. The cause is only text, so that its errno
// cannot be taken for the result.
func gaveUp(limit string, cause error) error {
	return fmt.Errorf("gave up on the origin after %s (%s): %w", limit, cause.Error(), syscall.EIO)
}

// call runs op until it has an answer that the caller should see.
func call[T any](o *Origin, c Caller, op operation[T]) (T, error) {
	var none T
	o.Waits.addCalls(1)
	defer o.Waits.addCalls(-1)
	w := waiter{origin: o, caller: c, effect: op.effect, file: op.file, start: time.Now()}
	again := c.Repeat
	pauses := backoff.ExponentialBackOff{InitialInterval: firstRetryPause, Multiplier: 2, MaxInterval: longRetryPause}
	for tries := 1; ; tries++ {
		if c.AllowStale && w.outOfReach() {
			return none, w.unavailable()
		}
		if op.effect == changes {
			if err := w.awaitAbandoned(); err != nil {
				return none, err
			}
		}
		value, err := attempt(&w, op, again)
		if err == nil || w.gaveUp || o.config.Local {
			return value, err
		}
		switch {
		case errors.Is(err, errRemounted):
			continue
		case errors.Is(err, syscall.EMFILE):
			// Other calls give theirs back in a moment, but writers and locks do not.
			if !descriptor.Shed() && time.Since(w.start) > patience {
				return none, err
			}
		case op.effect == syncs && (op.unconfirmed() || !errors.Is(err, syscall.ENOTCONN)):
			return none, err
		case op.unconfirmed != nil && op.unconfirmed() && w.mayReportEarlierWrite(err):
			return none, fmt.Errorf("%w: %w", ErrEarlierWrite, err)
		case Unreachable(err):
			again = true
			if w.isForGood(err) && tries >= quickTries {
				return none, err
			}
		case !doubtful(err):
			return none, err
		case tries >= quickTries && !w.originIsAtFault():
			return none, err
		}
		if o.config.Timeout == 0 && time.Since(w.start) > retryPeriod {
			return none, gaveUp(retryPeriod.String(), err)
		}
		w.lastError = err
		if err := w.sleep(pauses.NextBackOff()); err != nil {
			return none, err
		}
	}
}

// do is call for an operation without a result.
func do(o *Origin, c Caller, e effect, run func(root int, again bool) error) error {
	_, err := call(o, c, operation[struct{}]{effect: e, run: func(root int, again bool) (struct{}, error) {
		return struct{}{}, run(root, again)
	}})
	return err
}

func attempt[T any](w *waiter, op operation[T], again bool) (T, error) {
	var none T
	w.remount = w.origin.remount.Load()
	root, slots := w.origin.link()
	if root == nil {
		w.gaveUp = true
		return none, errClosed
	}
	o, as := w.origin, w.caller.As
	run := func() (out outcome[T]) {
		defer root.Release()
		if op.effect == changes {
			defer o.beginChange()()
		}
		out.err = as.Act(func() (err error) {
			// Signals, Go's own among them, interrupt calls on a FUSE origin.
			for {
				if out.value, err = op.run(root.N, again); !errors.Is(err, syscall.EINTR) {
					return err
				}
			}
		})
		return out
	}
	if o.config.Local {
		out := run()
		return out.value, out.err
	}

	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	done := make(chan outcome[T], 1)
	for queue := slots; ; {
		select {
		case queue <- struct{}{}:
			queue = nil
			go func() {
				running := o.beginCall(op.file, slots)
				out := run()
				running.end()
				done <- out
			}()
		case out := <-done:
			return out.value, out.err
		case <-ticker.C:
			if err := w.check(queue == nil); err != nil {
				if queue != nil {
					root.Release()
				} else {
					abandon(w, op, done)
				}
				return none, err
			}
		}
	}
}

// abandon sees to the end of a running call whose caller has stopped waiting.
func abandon[T any](w *waiter, op operation[T], done <-chan outcome[T]) {
	var ended atomic.Bool
	if op.effect == changes {
		w.origin.addAbandoned(&abandonedCall{running: func() bool { return !ended.Load() }, remount: w.remount})
	}
	go func() {
		out := <-done
		if ended.Store(true); out.err == nil && op.discard != nil {
			op.discard(out.value)
		}
	}()
}

// waiter is one caller's wait, over all its tries.
type waiter struct {
	origin    *Origin
	caller    Caller
	effect    effect
	file      fileKey
	start     time.Time
	remount   uint32
	gaveUp    bool
	lastError error // of the last try, if that has been repeated
	failed    bool  // its file's server has been found unreachable, while the root answers
}

// outOfReach reports whether the origin, or the part of it with the call's file, is away.
func (w *waiter) outOfReach() bool {
	return w.failed || w.origin.Down() != nil || w.origin.partial.isStuck(w.file)
}

// unavailable is the error of a caller that has an older answer. As in gaveUp, the cause is only text.
func (w *waiter) unavailable() error {
	cause := cmp.Or(w.origin.Trouble(), w.lastError, errSilent)
	return fmt.Errorf("%w (%s)", ErrUnavailable, cause.Error())
}

// isForGood finds out what an error that is [Unreachable] means. Lustre gives ESHUTDOWN for a file on
// a target that was taken out of service, which no wait will mend. Anything else is an outage.
func (w *waiter) isForGood(err error) bool {
	switch {
	case w.originIsAtFault():
		return false
	case errors.Is(err, syscall.ESHUTDOWN):
		return true
	}
	w.origin.failPartly(err)
	w.failed = true
	return false
}

// check says why the wait should end, if it should.
func (w *waiter) check(running bool) error {
	o, waited := w.origin, time.Since(w.start)
	if o.remount.Load() != w.remount && (w.effect == reads || !running) {
		return errRemounted
	}
	// A long fsync is no outage, so a second opinion decides.
	if waited > patience/2 {
		o.checkOn()
	}
	var err error
	switch down := o.Down() != nil; {
	case o.isClosed():
		err = errClosed
	case w.caller.AllowStale && w.outOfReach():
		err = w.unavailable()
	case w.caller.Dying != nil && w.caller.Dying():
		err = errKilled
	case o.config.Timeout > 0 && waited > o.config.Timeout && (down || w.effect != syncs):
		err = gaveUp("--timeout "+o.config.Timeout.String(), cmp.Or(w.lastError, o.Trouble(), errSilent))
	}
	w.gaveUp = err != nil
	return err
}

func (w *waiter) sleep(pause time.Duration) error {
	for end := time.Now().Add(pause); time.Now().Before(end); time.Sleep(min(pause, tick)) {
		if err := w.check(false); errors.Is(err, errRemounted) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

// originIsAtFault tells a soft mount's outage, where every call gives EIO, from one bad file.
func (w *waiter) originIsAtFault() bool {
	select {
	case <-w.origin.checkOn().done:
	case <-time.After(patience):
	}
	return w.origin.Down() != nil || w.origin.remount.Load() != w.remount
}

// mayReportEarlierWrite reports whether a write's error could be about an earlier write. Old NFS
// clients hand a background write's error to the next write, and then forget it, so a retry would
// succeed and leave a hole. GlusterFS does the same with ENOTCONN. Elsewhere, errors that an outage
// explains are safe to retry.
func (w *waiter) mayReportEarlierWrite(err error) bool {
	if w.origin.config.Type == unix.NFS_SUPER_MAGIC || errors.Is(err, syscall.ENOTCONN) {
		return true
	}
	return doubtful(err) && !w.originIsAtFault()
}

// Unreachable reports whether an error says that the origin is away, and nothing about the file.
func Unreachable(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOTCONN, syscall.ETIMEDOUT, syscall.ESHUTDOWN, syscall.ECONNABORTED, syscall.ECONNRESET,
		syscall.ECONNREFUSED, syscall.EHOSTDOWN, syscall.EHOSTUNREACH, syscall.ENETDOWN, syscall.ENETUNREACH,
		syscall.ENETRESET, syscall.ECOMM, syscall.ENOLINK:
		return true
	}
	return false
}

func doubtful(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.EREMOTEIO)
}
