package stagein

import (
	"time"

	"stagefs/internal/rpc"
)

const (
	// beat is how often a tree's maker shows that it is running, and progress is reported.
	beat = rpc.Heartbeat
	// stalledBeats is how many beats a maker may miss before another job makes the tree itself. They are
	// counted, and not timed, because that job may have been suspended too.
	stalledBeats = 20
	// lookPause is between two looks at a generation that another job is making.
	lookPause = beat / 25
	// probeLimit outlasts the instant for which a look at a generation's holders locks it.
	probeLimit = 2 * beat
	// clearUpLimit is for removing an abandoned generation. The ledger removes what is left after that.
	clearUpLimit = 4 * beat
	// diskLimit is when a silent cache disk stops passing for a busy one.
	diskLimit = time.Minute

	// week is far less than any site leaves a file unread before it purges it.
	week = 7 * 24 * time.Hour
)
