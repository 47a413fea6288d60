package origin

import "time"

const (
	// patience is how long a silent origin passes for a slow one.
	patience = 2 * time.Second
	// tick is a delay that no user notices. It is how often a waiting call asks whether to give up.
	tick = 100 * time.Millisecond
	// retryPeriod is how long errors are retried when no timeout is set. It outlasts a server's failover.
	retryPeriod = 15 * time.Minute

	// abandonedLimit is how long a new change waits for an abandoned call while the origin answers other
	// calls. By then it is stuck on something of its own, such as one server of many.
	abandonedLimit = 5 * patience
	// coarseTimeDoubt is how old a time in whole seconds must be for no new file to get it. The
	// origin's clock may be somewhat behind.
	coarseTimeDoubt = 2 * patience
)
