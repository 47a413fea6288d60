package keeper

import (
	"context"
	"time"

	"stagefs/internal/rpc"
)

const (
	// turnUpLimit is how long a server or a daemon has to start and answer, on a busy node.
	turnUpLimit = 5 * time.Second
	// attachLimit is for a new mount, for whose scratch room may have to be made.
	attachLimit = 6 * turnUpLimit
	// handOverLimit is for a server and a daemon to finish what they have in hand and save the index.
	handOverLimit = 2 * turnUpLimit
	// finishLimit is for an unmount, and for the keeper to clear up after it.
	finishLimit = 8 * time.Second
	// promptLimit is for what a running process or the kernel does at once.
	promptLimit = time.Second
	// lingerLimit is how long the other threads of a killed process are given to end.
	lingerLimit = 50 * time.Millisecond
	// drainLimit is how long a dead server's connection may stay open. By then its other threads are
	// gone or stuck, and cannot touch the shared memory.
	drainLimit = 10 * lingerLimit

	// startLimit bounds each look at a path while starting. It leaves time for an automounter.
	startLimit = 20 * time.Second
	// blipLimit is how long the origin may keep us waiting before we ask whether it is down. An sshfs that
	// is gone for good gives the same errors as one that is back in a moment, and deserves a quick answer.
	blipLimit = 3 * time.Second
	// endLimit is for a server to finish a mount's saves.
	endLimit = 2 * time.Minute
	// detachLimit is for a keeper's whole start.
	detachLimit = 6 * startLimit
	// visitLimit allows for removing millions of files.
	visitLimit = 10 * time.Minute

	// termGrace is just under Slurm's default KillWait. Slurm sends SIGTERM to every process
	// of a job at once, and the job may answer it by saving a checkpoint through this mount.
	termGrace = 25 * time.Second
)

// missedPings is how many pings in a row a daemon may miss before a running mount gives it up. They are
// counted, and not timed, because the keeper may have been suspended along with it.
const missedPings = 5

// restarts keeps processes that die at once, one after another, from taking a whole core.
type restarts struct{ pauses *rpc.Pauses }

// run calls live, which lasts for as long as one of those processes does.
func (r restarts) run(ctx context.Context, live func()) {
	began := time.Now()
	live()
	if time.Since(began) > 2*lingerLimit {
		r.pauses.Reset()
		return
	}
	r.pauses.Wait(ctx)
}
