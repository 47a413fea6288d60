package job

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/supervisor"
)

// relay carries the signals that run gets to the command.
type relay struct {
	caught  chan os.Signal
	witness *supervisor.Witness
	early   []syscall.Signal // came before the command had started
}

// catchSignals must come after the supervisor's start, or a signal that our caller ignores
// would no longer be ignored in the command. Until then a signal simply kills run.
func catchSignals(witness *supervisor.Witness) *relay {
	r := &relay{caught: make(chan os.Signal, 64), witness: witness}
	signal.Notify(r.caught, supervisor.Forwarded()...)
	return r
}

// prepareToCatchSignals takes most of the time of catchSignals off the way to the command's start. Go
// waits for another thread at the first request for each signal.
func prepareToCatchSignals() {
	isFatal := func(number os.Signal) bool { return slices.Contains(supervisor.Fatal(), number) }
	signal.Notify(make(chan os.Signal, 1), slices.DeleteFunc(supervisor.Forwarded(), isFatal)...)
}

// waitFor runs work before the command's start or after its end, and saves the signals that
// come meanwhile. A hung origin can hold that work up, so after SIGINT, SIGTERM or SIGQUIT run
// exits within lastChance, and leaves the cleaning up to the supervisor.
func (r *relay) waitFor(work func()) {
	var expired <-chan time.Time
	var cause syscall.Signal
	done := inBackground(work)
	for {
		select {
		case <-done:
			return
		case <-expired:
			os.Exit(supervisor.SignalStatus(cause))
		case caught := <-r.caught:
			number, _ := caught.(syscall.Signal)
			r.early = append(r.early, number)
			if expired == nil && endsRun(number) {
				expired, cause = time.After(lastChance), number
			}
		}
	}
}

// waitUnlessStopped waits for work that a signal to end may cut off, with no effect on the exit status.
func (r *relay) waitUnlessStopped(done <-chan struct{}) {
	for !slices.ContainsFunc(r.early, endsRun) {
		select {
		case <-done:
			return
		case caught := <-r.caught:
			number, _ := caught.(syscall.Signal)
			r.early = append(r.early, number)
		}
	}
}

func endsRun(number syscall.Signal) bool {
	return number == unix.SIGINT || number == unix.SIGTERM || number == unix.SIGQUIT
}

// forward passes signals on to the stage's command and mounts until wait returns.
func (r *relay) forward(to *stage, wait func()) {
	for _, number := range r.early {
		to.signalled(number)
		r.witness.Saw(number) // The command may not have been there to get its own.
		to.supervisor.Signal(number, false)
	}
	done := inBackground(wait)
	for {
		select {
		case <-done:
			r.reportUnforwarded(to)
			return
		case caught := <-r.caught:
			number, _ := caught.(syscall.Signal)
			to.signalled(number)
			to.supervisor.Signal(number, r.witness.Saw(number))
		}
	}
}

// reportUnforwarded tells the mounts of the signals that are still waiting. A signal to the whole
// job reaches the command directly, which may have handled it and exited before we read our own.
func (r *relay) reportUnforwarded(to *stage) {
	for _, caught := range supervisor.Drain(r.caught) {
		number, _ := caught.(syscall.Signal)
		to.signalled(number)
	}
	// A thread of ours may have taken a signal from the kernel, and lost its processor before it could say so.
	if r.witness.SawInterruption() {
		to.signalled(unix.SIGTERM) // The mounts are not told which it was.
	}
}

// repeat queues signals again, so that they also bound the rest of the job's end.
func (r *relay) repeat(heard []os.Signal) {
	for _, caught := range heard {
		select {
		case r.caught <- caught:
		default:
		}
	}
}

// interrupted is the error of a start that a signal has ended.
type interrupted syscall.Signal

func (i interrupted) Error() string { return syscall.Signal(i).String() }

// failure gives the exit status and the error of a start that has failed.
func failure(err error) (int, error) {
	if number, ok := errors.AsType[interrupted](err); ok {
		return supervisor.SignalStatus(syscall.Signal(number)), nil
	}
	return 0, err
}

// interceptSignals has a signal to end call stop, so that work can clear up. The process then exits
// within lastChance. release gives [interrupted] if that has happened.
func interceptSignals(stop func()) (release func() error) {
	caught := make(chan os.Signal, 1)
	for _, number := range []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM} {
		if !signal.Ignored(number) {
			signal.Notify(caught, number)
		}
	}
	var err error
	done := inBackground(func() {
		if number, ok := (<-caught).(syscall.Signal); ok {
			err = interrupted(number)
			stop()
			time.AfterFunc(lastChance, func() { os.Exit(supervisor.SignalStatus(number)) })
		}
	})
	return func() error {
		signal.Stop(caught)
		close(caught)
		<-done
		return err
	}
}

func inBackground(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}
