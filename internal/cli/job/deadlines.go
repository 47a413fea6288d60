package job

import "time"

// While a job starts, nothing that is only of some use may hold it up for long.
const (
	// lookLimit is far more than storage that works takes to answer. It bounds the look at the cache
	// directory, and at each network mount of --auto.
	lookLimit = 2 * time.Second
	// sshLimit is for each of the two searches for ssh's files, the site's and the user's.
	sshLimit = lookLimit / 2
	// destinationLimit bounds the look at the --stage-out directory. It leaves time for an automounter.
	destinationLimit = 5 * lookLimit
)

// While outputs are delivered.
const (
	// progressPause is the time between two looks at how far that has got.
	progressPause = 250 * time.Millisecond
	// askLimit is how long the step's host has to answer one. It counts as gone after missedPolls in a row.
	askLimit    = 5 * lookLimit
	missedPolls = 3
)

// leaveLimit is how long a task waits for the host of its mounts at its end. The host's own waits all have
// deadlines, and its longest way has five of two minutes, for an origin that takes a large save slowly.
const leaveLimit = 11 * time.Minute

// A job that is told to stop has to end before the scheduler kills it.
const (
	// killWait is what Slurm gives by default, from SIGTERM to SIGKILL.
	killWait = 30 * time.Second
	// terminatedPatience is how long outputs wait for an origin that takes nothing. It leaves time to name what is kept.
	terminatedPatience = 2 * killWait / 3
	// lastChance is how long starting or cleaning up may go on.
	lastChance = killWait / 6
)
