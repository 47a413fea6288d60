package client

import "time"

// A look into a mount follows symbolic links. After its limit a path is taken as it is written, so that
// commands work while the origin hangs. The more a command can do without the origin, the less it waits.
const (
	statusLookLimit   = time.Second
	evictLookLimit    = 5 * time.Second
	prefetchLookLimit = time.Minute
)

const (
	// statusLimit is for a server's answer, which may take in a wait for its daemon.
	statusLimit = 10 * time.Second
	// evictLimit allows for removing millions of files.
	evictLimit = time.Hour
)
