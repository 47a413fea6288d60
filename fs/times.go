package fs

import "time"

const (
	// briefly is how long a call waits for work that is normally over at once, but that the origin may
	// hold up: closes that have returned, the requests in hand, and the removal of a closed file.
	briefly = time.Second
	// rootPatience is how long the start of a mount waits for the root's attributes.
	rootPatience = briefly / 20
	// roundTripPatience is how long it waits for the measure of a round trip, which otherwise goes on beside the job.
	roundTripPatience = briefly / 100
	// notifyPatience is how long a lock waits for closes, which may be all that keeps it from being free.
	notifyPatience = briefly / 5
	// tidyEvery is the pause between two rounds of housekeeping.
	tidyEvery = time.Second
)

// The pause between two looks at a waiting thread is at least the first, and the second for each
// request in progress. That keeps a mount to 500 looks a second.
const (
	leastKillCheckPause   = 50 * time.Millisecond
	killCheckPauseForEach = time.Second / 500
)
