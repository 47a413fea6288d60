package supervisor

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/base/proc"
)

// WitnessName is the hidden subcommand that must call [WitnessMain].
const WitnessName = "witness"

// witnessPatience is how long run waits for an answer before it forwards regardless.
const witnessPatience = 2 * time.Second

// witnessPID tells the witness from the processes of the job.
var witnessPID atomic.Int64

// Witness is run's handle on a witness process.
type Witness struct {
	socket *os.File // nil if there is no witness
	kill   func()
	owed   int // unanswered questions; late answers to earlier ones are read and dropped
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
		Path: proc.OwnProgram, Args: []string{"signal", WitnessName}, Dir: "/", Stdin: theirs,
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
		witnessPID.Store(int64(process.Process.Pid))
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
		_, err = w.socket.Read(word)
		if err == nil {
			w.owed--
		}
	}
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) { // A slow one is still of use for the next signal.
		w.Stop()
	}
	return err == nil && word[0] == 1
}

// anyInterruption is the question whether the witness has got a signal that run never asked about.
const anyInterruption = syscall.Signal(255)

// SawInterruption tells whether the job has just got a signal that [Interrupts], and that run has
// not asked about. It does not wait for one.
func (w *Witness) SawInterruption() bool { return w.Saw(anyInterruption) }

// Stop ends the witness.
func (w *Witness) Stop() {
	w.kill()
	_ = w.socket.Close()
	w.socket = nil
}
