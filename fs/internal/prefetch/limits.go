package prefetch

import "time"

// Times.
const (
	// startDuration is how long a job counts as starting. Its trace is recorded and replayed for that long.
	startDuration = time.Minute
	// traceWriteLimit is how long the end of a job waits for its trace to be written. A trace is only
	// a hint, so it must not hold the job up for longer than it could save.
	traceWriteLimit = time.Second
	// leastReplanAfter keeps a short TTL from making a directory's prefetch start over all the time.
	leastReplanAfter = 10 * time.Second
)

// Concurrency.
const (
	// workers leaves most of the origin's workers to the calls that someone is waiting for.
	workers = 48
	// planWorkers is how many of them all plans together may have, since one file can take minutes.
	planWorkers = workers / 3
	// largeWorkers is how many of those may copy large files. A few at a time fill the link, and
	// leave few files half copied when room runs out.
	largeWorkers = 3
	// maxKeptFiles is how many large files a replay keeps open, for their further chunks.
	maxKeptFiles = 128
)

// Memory. Programs choose the number and the length of paths, so paths are bounded in bytes.
const (
	// maxPlanBytes is for all the plans of the process together. It holds several million files.
	maxPlanBytes = 128 << 20
	// maxDirectoryBytes is for what has been learnt of directories, which is about 20,000 of them.
	maxDirectoryBytes = 8 << 20
	// maxQueuedNameBytes is for the names that wait in all directories. It holds a million or two.
	maxQueuedNameBytes = 48 << 20
	// maxWalkQueueBytes is for each of a walk's two queues.
	maxWalkQueueBytes = 8 << 20
	// largeDirectory is the size, as stat gives it, of a directory with some 30,000 names. Every
	// worker may list a smaller one at the same time. A walk leaves larger ones to its program, and a
	// plan lists one at a time.
	largeDirectory = 1 << 20
	// maxRemembered is how many paths a set of hashes holds before it starts afresh.
	maxRemembered = 200_000
)
