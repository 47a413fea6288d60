package stageout

import "time"

// When a round begins.
const (
	// tick exceeds the step of the kernel's timestamps. A file that is older shows any further change in its times.
	tick = 20 * time.Millisecond
	// scanEvery bounds how long a closed file can pass for one that a kill has cut short.
	scanEvery = 5 * tick
	// quietTime is a pause that a program does not make between two files of one save.
	quietTime = 5 * scanEvery
	// removalDelay gives a job that removes a checkpoint first the time to begin the next.
	removalDelay = 4 * quietTime
	// idleLimit is how long a round waits for quiet, and for an open file that is not being written.
	idleLimit = 10 * quietTime
	// holdLimit is how long it waits for a save that goes on, and for a job to fail after a doubtful one.
	holdLimit = time.Minute
)

// Logs.
const (
	// logEvery is how often they are appended to. A file that is open for less is no log.
	logEvery = 4 * quietTime
	// slowGrowthTime is how long a binary file has to grow slowly to pass for one.
	slowGrowthTime = 2 * idleLimit
)

// signalLag is how long a program may go on writing after a signal that it does not handle, and how
// long before we hear of a kill a writer may have died of it.
const signalLag = scanEvery

// failureLag is how long a program takes to exit once an exception has closed its file.
const failureLag = 4 * quietTime

// A destination in trouble.
const (
	// maxRetryPause bounds the pause between the tries of a round that keeps failing.
	maxRetryPause = time.Minute
	// outageLimit is how long an origin that answers with errors is tried at the job's end. One that has
	// been unmounted or has lost its connection for good gives the same errors for ever.
	outageLimit = 20 * time.Second
	// openLimit bounds the look at the destination's root. It leaves time for an automounter.
	openLimit = outageLimit / 2
	// aclLimit bounds the search for default ACLs while a job starts.
	aclLimit = openLimit / 5
	// abandonedAfter is the age at which another job's temporary directory is taken for a dead node's.
	abandonedAfter = time.Hour
)
