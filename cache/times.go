package cache

import (
	"time"

	"stagefs/cache/internal/copyfile"
	"stagefs/cache/internal/link"
	"stagefs/cache/internal/wire"
)

// Deadlines. Past one, a read goes to the origin. They derive from how long a program's read waits
// for the cache disk, which is also about as long as a slow origin would take.
const (
	// reserveLimit is how long the ledger may take to find room, which can mean removing files.
	reserveLimit = copyfile.Limit
	// loadLimit is how long readers wait for a directory's listing, which then goes on without them.
	loadLimit = copyfile.Limit
	// patience is how long work that the user asked for, such as a prefetch, waits for the ledger or the disk.
	patience = 5 * copyfile.Limit
	// reserveScratchLimit bounds the making of a scratch, for which a whole cache may have to be
	// evicted. Without an answer the ballast is allocated anyway, if the disk has the room.
	reserveScratchLimit = 2 * time.Minute
	// reserveScratchPatience is how long that waits for a ledger that is being replaced.
	reserveScratchPatience = 2 * wire.Heartbeat
)

// longCall is for calls whose time grows with the cache, such as evicting a million files.
var longCall = link.Limits{Answer: 10 * time.Minute, Patience: copyfile.Limit}

// Pauses and lifetimes.
const (
	// pollEvery is how often a waiting reader asks whether to give up.
	pollEvery = 100 * time.Millisecond
	// balanceEvery is how often a ballast that has lost room to others tries to take it back. The
	// ledger evicts for it at that rate.
	balanceEvery = wire.Heartbeat
	// leastLookPause keeps the watch on a small disk to about a hundredth of one core.
	leastLookPause = 2 * time.Millisecond
	// keptFor frees the chunks that are in memory for a reader that has stopped.
	keptFor = 10 * copyfile.Limit
	// retouchAfter is when a source that could not be touched is tried again. The ledger counts in days.
	retouchAfter = 24 * time.Hour
)
