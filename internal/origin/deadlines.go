package origin

import "time"

const (
	// patience is how long a silent origin passes for a slow one.
	patience = 2 * time.Second
	// tick is a delay that no user notices. It is how often a waiting call asks whether to give up.
	tick = 100 * time.Millisecond
	// retryPeriod is how long errors are retried when no timeout is set. It outlasts a server's failover.
	retryPeriod = 15 * time.Minute

	// The pause between two tries of a call doubles from the first of these to the second.
	firstRetryPause, longRetryPause = tick / 20, 5 * tick
	// abandonedCheck is how often a change looks whether the abandoned ones before it have ended.
	abandonedCheck = tick / 5
	// reopenWait is how long an open waits for another of the same file, which may be stuck on a
	// mount that has been replaced, and then for a rename through the mount to be booked.
	reopenWait = tick / 4

	// overdueAfter is when a running call gives its worker back, so that healthy files do not queue
	// behind stuck ones. A whole outage is known by then. Once some are overdue, the next are suspected sooner.
	overdueAfter, overdueSooner = 3 * patience / 2, 2 * tick
	// stuckAfter is when one file's silence stops passing for slowness.
	stuckAfter = 5 * patience
	// partialLasts is how long a partial outage outlasts its last error or stuck call. A target's files
	// do not all come back at the same instant.
	partialLasts = patience
	// abandonedLimit is how long a new change waits for an abandoned call while the origin answers other
	// calls. By then it is stuck on something of its own, such as one server of many.
	abandonedLimit = stuckAfter
	// coarseTimeDoubt is how old a time in whole seconds must be for no new file to get it. The
	// origin's clock may be somewhat behind.
	coarseTimeDoubt = 2 * patience
)
