package supervisor

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

// callLimit bounds each of run's requests, but for the command's start and end, which take as long as
// they would without us. It leaves time for an automounter on the way to a mount point.
const callLimit = time.Minute

// The end of a job's processes.
const (
	// writersLimit is how long leftovers that are still writing may go on. Slurm gives a job as long after SIGTERM.
	writersLimit = 30 * time.Second
	// hurriedLimit takes its place in a job that was told to stop, and will soon be killed.
	hurriedLimit = writersLimit / 6
	// quietLimit is how long the leftovers may do nothing before they count as idle.
	quietLimit = writersLimit / 10
	// startLimit is how long a busy process has to open its file.
	startLimit = quietLimit / 3
	// busyUse is the processor time within quietLimit that is more than a server's polling.
	busyUse = quietLimit / 20

	termGrace = 2 * time.Second // from SIGTERM to SIGKILL
	killGrace = 4 * termGrace   // from SIGKILL to giving up

	// orphanPatience is how long a supervisor whose run has died waits for pending saves.
	orphanPatience = writersLimit
	// CleanUpLimit is how long such a supervisor takes at most.
	CleanUpLimit = termGrace + killGrace + orphanPatience
)

// A scheduler signals a job's processes one by one, so the witness's copy of a signal may come a
// little before or after run's.
const (
	witnessMemory = time.Second           // how long before
	witnessWait   = 30 * time.Millisecond // how long after
	// markerLimit bounds the wait for a marker that is blocked or was lost.
	markerLimit = witnessMemory
	// witnessPatience is how long run waits for an answer, which may take a marker, before it forwards regardless.
	witnessPatience = 2 * markerLimit
)

// reattachPause is the pause between two tries to put back a mount whose origin is away.
const reattachPause = 200 * time.Millisecond

// refreshPause is how long an overlay may hide that another node has made or removed a file, beyond
// the TTL of its lower layer.
const refreshPause = 30 * time.Second

// newPauses paces the looks at a job's leftovers. Most end within a millisecond.
func newPauses() backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: time.Millisecond, Multiplier: 2, MaxInterval: 50 * time.Millisecond}
}
