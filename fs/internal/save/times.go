package save

import "time"

// How long work on the origin is waited for by a caller who has other things to do.
const (
	// cleanUpPatience is for the removal of a temporary file, whose caller may be dying.
	cleanUpPatience = time.Second
	// lockProbeLimit is for the question whether a file is locked. A broken lock service must not hang a save.
	lockProbeLimit = 2 * cleanUpPatience
	// EndPatience is for closes that have returned, and for the saves that are left at the end of a mount.
	EndPatience = 10 * cleanUpPatience
)

// How other nodes tell a live save from a dead one.
const (
	// Heartbeat is how often a live save touches its temporary file.
	Heartbeat = 30 * time.Second
	// liveFor is how long after its last change a temporary file is taken to have a writer.
	liveFor = 3 * Heartbeat
	// abandonedAfter is when it has none for certain, whatever the clocks say and however long a job was suspended.
	abandonedAfter = 24 * time.Hour
)

// How the end of a job tells whether its last save was cut short.
const (
	// signalLag allows for a signal that reaches the program before it reaches `run`.
	signalLag = 500 * time.Millisecond
	// quickEnd is how soon a job ends whose program has given up a save and has nothing to clear up.
	quickEnd = 2 * time.Second
	// probation is how long such a job may take if it has, as one with many ranks does.
	probation = time.Minute
)
