package supervisor

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

func TestASignalThatReachesTheWitnessJustAfterRunCountsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen, signals := sightings{}, make(chan os.Signal, 1)
		time.AfterFunc(witnessWait/2, func() { signals <- unix.SIGTERM })
		if first, second := seen.take(unix.SIGTERM, signals), seen.take(unix.SIGTERM, signals); !first || second {
			t.Errorf("witnessed: %v, then %v", first, second)
		}
	})
}

func TestTheWitnessForgetsAnOldSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := sightings{unix.SIGTERM: {time.Now()}}
		time.Sleep(2 * witnessMemory)
		if seen.take(unix.SIGTERM, nil) {
			t.Error("it was still witnessed")
		}
	})
}
