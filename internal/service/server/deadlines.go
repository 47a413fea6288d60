package server

import (
	"time"

	"stagefs/internal/rpc"
)

const (
	// keeperPatience is how long a request waits for a keeper that does not read, once.
	keeperPatience = rpc.Heartbeat
	// letGoLimit is how long the kernel is given to let go of a mount that has been unmounted.
	letGoLimit = 300 * time.Millisecond

	// diskPatience is how long a job waits for the cache disk over something that it can do without:
	// the note of a save, or the final size of a soft scratch.
	diskPatience = time.Second
	// saveLimit bounds a wait for the index to be saved. What is not saved is fetched again.
	saveLimit = 8 * diskPatience
	// settleLimit bounds the wait for a large save to be synced.
	settleLimit = 10 * time.Minute

	// progressEvery is often enough for a progress line to seem to move.
	progressEvery = 100 * time.Millisecond
	// measureEvery is the least pause between two looks at a soft scratch.
	measureEvery = 250 * time.Millisecond
)
