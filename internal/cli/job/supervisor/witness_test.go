package supervisor

import (
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/proc"
)

func TestEachSignalToTheWitnessCountsOnce(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	w := StartWitness()
	defer w.Stop()
	for _, number := range []unix.Signal{unix.SIGTERM, marker - 1} {
		if err := unix.Kill(w.pid, number); err != nil {
			t.Fatal(err)
		}
		if first, second := w.Saw(number), w.Saw(number); !first || second {
			t.Errorf("%v was witnessed: %v, then %v", number, first, second)
		}
	}
	if line := strings.Join(proc.Arguments(w.pid), ""); line != "signal witness" || os.Args[0] == line {
		t.Errorf("the witness is called %q, and its parent %q", line, os.Args[0])
	}
}

func TestTheWitnessForgetsAnOldSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := sightings{unix.SIGTERM: {time.Now()}}
		time.Sleep(2 * witnessMemory)
		if seen.take(unix.SIGTERM) {
			t.Error("it was still witnessed")
		}
	})
}
