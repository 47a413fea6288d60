package layout

import "time"

const (
	// lookLimit bounds a look at the working directory, which may be on a hung origin.
	lookLimit = time.Second
	// sweepLimit bounds the removal of a root directory. Its job has ended, so no save is worth a longer wait.
	sweepLimit = 2 * lookLimit
	// lockPause is the pause between two tries at a root directory's lock. flock itself has no deadline.
	lockPause = lookLimit / 100
)
