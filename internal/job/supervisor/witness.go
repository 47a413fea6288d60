package supervisor

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// WitnessName is the hidden subcommand that must call [WitnessMain].
const WitnessName = "witness"

const (
	// A scheduler signals a job's processes one by one, so the witness's copy may come a little
	// before or after run's.
	witnessMemory = time.Second
	witnessWait   = 30 * time.Millisecond
	// witnessPatience is how long run waits for an answer before it forwards regardless.
	witnessPatience = 2 * time.Second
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

// outliveSignals catches signals rather than ignoring them, because a child inherits only
// the latter. One that is ignored already, as under nohup, stays so for the command.
func outliveSignals() {
	dropped := make(chan os.Signal, 1)
	for _, number := range Forwarded() {
		if !signal.Ignored(number) {
			signal.Notify(dropped, number)
		}
	}
}

// Witness is run's handle on a witness process.
type Witness struct {
	socket *os.File // nil if there is no witness
	kill   func()
	owed   int // answers, of which all but the last come too late
}

// StartWitness starts a witness and returns when it is listening. If it cannot, no signal
// is ever witnessed, and all are forwarded.
func StartWitness() *Witness {
	w := &Witness{kill: func() {}}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return w
	}
	w.socket = os.NewFile(uintptr(pair[0]), "witness socket")
	theirs := os.NewFile(uintptr(pair[1]), "witness socket")
	// Its name has no "stagefs" in it, or `pkill stagefs` would look like a signal to the whole job.
	process := &exec.Cmd{
		Path: self, Args: []string{"signal", WitnessName}, Dir: "/", Stdin: theirs,
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL},
	}
	started, gone := make(chan error), make(chan struct{})
	go func() {
		defer close(gone)
		runtime.LockOSThread() // The parent-death signal follows this thread.
		defer runtime.UnlockOSThread()
		forking.Lock()
		err := process.Start()
		forking.Unlock()
		started <- err
		_ = process.Wait()
	}()
	if <-started == nil {
		w.kill = func() { _ = process.Process.Kill(); <-gone }
	}
	_ = theirs.Close()
	w.Saw(0) // Waits until it is listening.
	return w
}

// Saw tells whether the witness got a signal that run has just got.
func (w *Witness) Saw(number syscall.Signal) bool {
	if w.socket == nil {
		return false
	}
	word := []byte{byte(number)}
	_ = w.socket.SetDeadline(time.Now().Add(witnessPatience))
	_, err := w.socket.Write(word)
	if err == nil {
		w.owed++
	}
	for err == nil && w.owed > 0 {
		if _, err = w.socket.Read(word); err == nil {
			w.owed--
		}
	}
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) { // A slow one is still of use for the next signal.
		w.Stop()
	}
	return err == nil && word[0] == 1
}

// Stop ends the witness.
func (w *Witness) Stop() {
	w.kill()
	_ = w.socket.Close()
	w.socket = nil
}

// WitnessMain is the whole witness process. Each byte on standard input is a signal's number,
// or zero to ask if it is ready, and is answered there with 1 if that signal came here too.
func WitnessMain() {
	signals, questions := make(chan os.Signal, 64), make(chan syscall.Signal)
	signal.Notify(signals, Forwarded()...)
	_ = os.WriteFile("/proc/self/comm", []byte("signal-witness"), 0)
	go func() {
		defer close(questions)
		for word := []byte{0}; ; questions <- syscall.Signal(word[0]) {
			if _, err := os.Stdin.Read(word); err != nil {
				return
			}
		}
	}()
	seen := sightings{}
	for {
		select {
		case number := <-signals:
			seen[number] = append(seen.recent(number), time.Now())
		case number, runLives := <-questions:
			if !runLives {
				return
			}
			answer := []byte{0}
			if number != 0 && seen.take(number, signals) {
				answer[0] = 1
			}
			_, _ = os.Stdin.Write(answer)
		}
	}
}

// sightings holds when each signal came, oldest first.
type sightings map[os.Signal][]time.Time

func (s sightings) recent(number os.Signal) []time.Time {
	times := s[number]
	for len(times) > 0 && time.Since(times[0]) > witnessMemory {
		times = times[1:]
	}
	return times
}

// take uses up one sighting, waiting a moment for it if need be.
func (s sightings) take(number os.Signal, signals <-chan os.Signal) bool {
	// Several short waits, so that time in which we had no processor is not counted as waiting.
	const turns = 6
	for waits := 0; waits < turns; {
		if times := s.recent(number); len(times) > 0 {
			s[number] = times[1:]
			return true
		}
		select {
		case came := <-signals:
			s[came] = append(s.recent(came), time.Now())
		case <-time.After(witnessWait / turns):
			waits++
		}
	}
	return false
}
