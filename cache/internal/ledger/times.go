package ledger

import "stagefs/cache/internal/wire"

// The ledger's times derive from those of its connections.
const (
	// upkeepEvery is how often the limits are enforced. Clients hear the result with each heartbeat.
	upkeepEvery = wire.Heartbeat
	// saveEvery is how often the index is written, and so how much of the filling a kill loses.
	saveEvery = 4 * upkeepEvery
	// migrationHeadStart is how long the start waits for the partial copies of format 1, which cannot
	// be filled further until they have checksums. Clients must not take that wait for silence.
	migrationHeadStart = wire.Silence / 2

	// absenceLimit is how long a client that is away is waited for. A killed server is replaced well
	// within it, while a job may be suspended for hours.
	absenceLimit = 5 * wire.Silence
	// embargoLimit bounds the wait for a mount's declaration, or for its ballast.
	embargoLimit = absenceLimit
	// accountGrace is how long a mount without a directory under mounts/ keeps its account while it
	// has no connection. A mount that has one keeps it for as long as that is locked.
	accountGrace = absenceLimit
	// fillLimit is how long others wait for a fill whose client runs. Its origin may have hung.
	fillLimit = absenceLimit / 2
)
