// Package relay carries notices of changes between the mounts of one cache, so that each sees
// the others' changes at once.
//
// Each mount has a [Member], which is connected to the daemon's [Hub]. The hub tells a member which
// other origins overlap its own, so a mount with no such neighbour sends nothing. A change waits
// until its notice has been applied by the neighbours that it concerns.
//
// A neighbour that has never looked at a changed file says that it ignores the file, and the hub
// passes it no more notices of that file. When all neighbours ignore a file, the hub hushes its writer,
// which then sends none. A neighbour's first look at such a file waits until the writer knows of it.
// If the writer hears too late, it repeats its last notice.
//
// Any process may be stopped with its job, or be replaced:
//
//   - A sender waits for a silent peer only once. Later notices wait in a backlog.
//   - A backlog that overflows becomes one notice, to distrust all under a directory.
//   - A member that connects again gets the notices that the hub has seen.
//   - A member that was stopped or long out of touch meanwhile distrusts its whole origin.
package relay

import (
	"time"

	"stagefs/internal/rpc"
)

const (
	// hubPatience is how long the hub waits for a member, once.
	hubPatience = 2 * rpc.Heartbeat
	// memberPatience is how long a member waits for the hub, once. The hub may be waiting for another.
	memberPatience = hubPatience + rpc.Heartbeat
	// reportEvery is how often a member gives the hub its figures.
	reportEvery = 2 * rpc.Heartbeat
	// regroupLimit is how long the members have to reach a new hub. Until then each sends all its
	// notices, for the history. One that has been out of touch for longer distrusts what it knows.
	regroupLimit = 2 * rpc.Silence
	// takeoverGrace is how long a mount whose server has died still counts as a neighbour. The
	// others go on sending their notices meanwhile, so its next server finds them in the history.
	takeoverGrace = rpc.SendLimit
	// orderLimit is how long a notice holds up the next. Applying one can wait for a kernel lock
	// whose holder is waiting for us.
	orderLimit = 5 * time.Millisecond
)
