package job

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/job/supervisor"
)

// lastChance is how long starting or cleaning up may go on once run has been told to stop.
const lastChance = 5 * time.Second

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

// attend waits for work that has no command to take signals, and that a hung origin can
// hold up. Told to stop, run exits soon; the supervisor cleans up after it.
func (r *relay) attend(work func()) {
	var expired <-chan time.Time
	var cause syscall.Signal
	for done := inBackground(work); ; {
		select {
		case <-done:
			return
		case <-expired:
			os.Exit(supervisor.SignalStatus(cause))
		case caught := <-r.caught:
			number, _ := caught.(syscall.Signal)
			r.early = append(r.early, number)
			if expired == nil && slices.Contains([]syscall.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGQUIT}, number) {
				expired, cause = time.After(lastChance), number
			}
		}
	}
}

// forward passes signals on until wait returns.
func (r *relay) forward(to *supervisor.Supervisor, wait func()) {
	for _, number := range r.early {
		r.witness.Saw(number) // The command may not have been there to get its own.
		to.Signal(number, false)
	}
	for done := inBackground(wait); ; {
		select {
		case <-done:
			return
		case caught := <-r.caught:
			number, _ := caught.(syscall.Signal)
			to.Signal(number, r.witness.Saw(number))
		}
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
