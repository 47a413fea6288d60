package supervisor

import (
	"encoding/binary"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/proc"
)

// witnessPID tells the witness from the processes of the job.
var witnessPID atomic.Int64

// Witness is run's handle on a witness: a child with one thread, which writes each signal that it gets to a pipe.
type Witness struct {
	pid     int // zero if there is no witness
	reports <-chan report
	owed    int // markers that have not come back
	seen    sightings
}

// signalInfo is the kernel's siginfo_t on a 64-bit machine.
type signalInfo struct {
	Number int32
	_      [3]int32
	Sender int32
	_      [27]int32
}

// report is a signal that the witness has got.
type report struct {
	signalInfo
	at time.Time
}

// StartWitness starts a witness. If it cannot, no signal is ever witnessed, and all are forwarded.
// Call it from the main goroutine, whose thread the witness dies with, and before any other opens a file.
func StartWitness() *Witness {
	w := &Witness{seen: sightings{}}
	pipe, childsEnd, err := os.Pipe()
	if err != nil {
		return w
	}
	defer childsEnd.Close()
	w.pid, err = witnessScript(childsEnd.Fd()).fork()
	if err != nil {
		_ = pipe.Close()
		return w
	}
	witnessPID.Store(int64(w.pid))
	reports := make(chan report, signalBacklog)
	w.reports = reports
	go func() {
		defer close(reports)
		defer pipe.Close()
		var info signalInfo
		for binary.Read(pipe, binary.NativeEndian, &info) == nil {
			reports <- report{info, time.Now()}
		}
	}()
	return w
}

func witnessScript(pipe uintptr) *script {
	s := &script{report: pipe, parent: uintptr(os.Getpid()), arguments: ownArguments()}
	// Its name has no "stagefs" in it, or `pkill -f stagefs` would look like a signal to the whole job.
	s.title = make([]byte, len(s.arguments))
	copy(s.title[:len(s.title)-1], "signal witness")
	s.add("", unix.SYS_PRCTL, unix.PR_SET_NAME, addressOf(s, &[]byte("signal-witness\x00")[0]))
	s.add("", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL))
	s.add("", unix.SYS_CHDIR, addressOf(s, &[]byte("/\x00")[0]))
	for _, fd := range proc.OwnDescriptors() {
		if uintptr(fd) != pipe {
			s.add("", unix.SYS_CLOSE, uintptr(fd))
		}
	}
	wanted := new(uint64)
	for _, forwarded := range Forwarded() {
		number, _ := forwarded.(syscall.Signal)
		*wanted |= 1 << (number - 1)
	}
	info := new(signalInfo)
	s.add("wait for a signal", unix.SYS_RT_SIGTIMEDWAIT, addressOf(s, wanted), addressOf(s, info), 0, sigsetSize)
	s.add("report it", unix.SYS_WRITE, pipe, addressOf(s, info), unsafe.Sizeof(*info))
	s.loop = 2
	return s
}

// ownArguments is the memory that ps shows as this process's command line. The strings of os.Args lie in it.
func ownArguments() []byte {
	length := 0
	for _, argument := range os.Args {
		length += len(argument) + 1
	}
	return unsafe.Slice(unsafe.StringData(os.Args[0]), length)
}

// Saw tells whether the witness got a signal that run has just got.
func (w *Witness) Saw(number syscall.Signal) bool {
	w.catchUp()
	if w.seen.take(number) {
		return true
	}
	// The sender may not have come to the witness yet. Several short waits keep time in which the node had
	// no processor for it from counting.
	const turns = 6
	for turn := 0; turn < turns && w.owed == 0; turn++ {
		time.Sleep(witnessWait / turns)
		w.catchUp()
		if w.seen.take(number) {
			return true
		}
	}
	return false
}

// SawInterruption tells whether the job has just got a signal that [Interrupts], and that run has
// not asked about. It does not wait for one.
func (w *Witness) SawInterruption() bool {
	w.catchUp()
	return w.seen.hasInterruption()
}

// catchUp records the signals that the witness has been sent so far. It sends a marker, and reads up to that.
func (w *Witness) catchUp() {
	if w.pid == 0 || unix.Kill(w.pid, marker) != nil {
		return
	}
	late := time.After(witnessPatience)
	for w.owed++; w.owed > 0; {
		select {
		case info, lives := <-w.reports:
			number := syscall.Signal(info.Number)
			switch {
			case !lives:
				return
			case number == marker && int(info.Sender) == os.Getpid():
				w.owed--
			default:
				w.seen.record(number, info.at)
			}
		case <-late: // A slow one is still of use for the next signal.
			return
		}
	}
}

// Stop ends the witness.
func (w *Witness) Stop() {
	if w.pid != 0 {
		_ = unix.Kill(w.pid, unix.SIGKILL)
		reap(w.pid)
		w.pid = 0
	}
}

// sightings holds when each signal was heard of, oldest first.
type sightings map[syscall.Signal][]time.Time

func (s sightings) record(number syscall.Signal, at time.Time) {
	s[number] = append(s.recent(number), at)
}

func (s sightings) recent(number syscall.Signal) []time.Time {
	s[number] = slices.DeleteFunc(s[number], func(at time.Time) bool { return time.Since(at) > witnessMemory })
	return s[number]
}

// take uses up one sighting.
func (s sightings) take(number syscall.Signal) bool {
	times := s.recent(number)
	if len(times) > 0 {
		s[number] = times[1:]
	}
	return len(times) > 0
}

func (s sightings) hasInterruption() bool {
	for number := range s {
		if Interrupts(number) && len(s.recent(number)) > 0 {
			return true
		}
	}
	return false
}
