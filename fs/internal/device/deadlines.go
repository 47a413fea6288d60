package device

import "time"

// Wait is how long a caller waits for the kernel to act on an invalidation.
type Wait time.Duration

const (
	// NoWait is for a caller that holds, in the kernel, what the invalidation needs.
	NoWait Wait = 0
	// Briefly is for a change that should show at once, but whose call does not depend on that.
	Briefly = Wait(2 * moment)
	// ForReads is for a reply that should come after the reads that the kernel has in flight.
	ForReads = Wait(slowCall)
	// Fully is for a call that promises fresh data. Only a stuck origin makes it run out.
	Fully = Wait(5 * slowCall)
)

const (
	// moment is a delay that no user notices.
	moment = 100 * time.Millisecond
	// slowCall is the longest that a working origin takes to answer.
	slowCall = 2 * time.Second

	// pollFor is about what it costs to sleep and be woken, so a poll that finds nothing doubles that at most.
	pollFor = 60 * time.Microsecond
	// giveUpCheck is how often AwaitReleases asks whether to give up.
	giveUpCheck = moment
	// exitCheck is how often an invalidation looks whether a program has finished exiting.
	exitCheck = moment / 10
	// readersLeave is how long Stop signals the idle workers, which only need to be scheduled.
	readersLeave = 10 * moment
)
