package hooks

import "time"

// DefaultTimeLimit is how long a hook may hold a job up. Its steps have shares of that.
const DefaultTimeLimit = 10 * time.Second

const (
	// lookLimit bounds the look at each of a job's paths, and the wait for the output of a program that has been killed.
	lookLimit = DefaultTimeLimit / 10
	// sweepLimit leaves most of the time to the hook's own job.
	sweepLimit = 2 * DefaultTimeLimit / 5
	// mountLimit is what the copying of trees leaves for a mount in their place. It also bounds the look at their paths.
	mountLimit  = DefaultTimeLimit / 3
	squeueLimit = sweepLimit / 2
)

const (
	// startGrace is how long after its prolog a job is left alone by sweeps. Its first step may not have begun.
	startGrace = time.Minute
	// idleLimit is how long a job's user must have been away, where no scheduler can be asked.
	idleLimit = 12 * time.Hour
)
