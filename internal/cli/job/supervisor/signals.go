package supervisor

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Forwarded lists the signals that run passes on. Those that stop a process keep their
// default action, for job control, and Go uses SIGURG for itself.
func Forwarded() []os.Signal {
	signals := []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM,
		unix.SIGTERM, unix.SIGCONT, unix.SIGXCPU, unix.SIGWINCH, unix.SIGPWR,
	}
	// The real-time signals, but for those that C libraries keep for themselves.
	for realTime := syscall.Signal(35); realTime <= 64; realTime++ {
		signals = append(signals, realTime)
	}
	return signals
}

// Fatal lists those of them that would end this process. Go drops the others if nobody has asked for them.
func Fatal() []os.Signal {
	return []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGTERM}
}

// outliveSignals catches signals rather than ignoring them, because a child inherits only
// the latter. One that is ignored already, as under nohup, stays so for the command.
func outliveSignals() {
	dropped := make(chan os.Signal, 1)
	for _, number := range Fatal() {
		if !signal.Ignored(number) {
			signal.Notify(dropped, number)
		}
	}
}

// Interrupts tells whether a signal could make a program abandon what it is doing.
func Interrupts(number os.Signal) bool { return number != unix.SIGWINCH && number != unix.SIGCONT }

// marker is the highest signal, so the kernel and Go both deliver it after any other that waits.
const marker = syscall.Signal(64)

// Drain returns the signals that have been sent to this process so far, and that caught has not
// given yet. A signal takes a while to get from the kernel to a channel, so Drain sends this process
// a marker and reads up to that. caught must be notified of all of [Forwarded].
func Drain(caught <-chan os.Signal) (waiting []os.Signal) {
	if unix.Kill(os.Getpid(), marker) != nil {
		return nil
	}
	late := time.After(markerLimit)
	for marked := false; !marked; {
		select {
		case number := <-caught:
			marked = number == marker
			if !marked {
				waiting = append(waiting, number)
			}
		case <-late:
			return waiting
		}
	}
	// Another thread may have handled a signal just after the marker. Stop waits until Go has passed those on.
	idle := make(chan os.Signal, 1)
	signal.Notify(idle, marker)
	signal.Stop(idle)
	for range len(caught) {
		waiting = append(waiting, <-caught)
	}
	return waiting
}
