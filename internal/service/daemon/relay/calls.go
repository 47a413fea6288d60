package relay

import (
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
)

// Each call is answered once it has been acted on.
const (
	// tellNotice goes either way.
	tellNotice rpc.Method[control.Notice, rpc.Empty] = "notice"

	// From a member. tellState comes first of all, and then every reportEvery.
	tellState  rpc.Method[state, rpc.Empty]          = "state"
	tellIgnore rpc.Method[control.Notice, rpc.Empty] = "ignore" // that very notice is not wanted again
	tellLook   rpc.Method[look, rpc.Empty]           = "look"   // undoes tellIgnore
	sayGoodbye rpc.Method[rpc.Empty, rpc.Empty]      = "goodbye"

	// From the hub.
	tellRoster rpc.Method[roster, rpc.Empty]         = "roster"
	hush       rpc.Method[control.Notice, rpc.Empty] = "hush"   // no neighbour wants that very notice again
	unhush     rpc.Method[look, rpc.Empty]           = "unhush" // undoes hush
)

// state is what a member says of itself.
type state struct {
	Origin string // empty for a scratch mount
	Missed bool   // it may have missed notices, and wants those that the hub has seen
	Report control.Report
}

// roster is what a member needs to know of the others.
type roster struct {
	Origins []string // those that overlap its own
	Alone   bool     // the cache has no other mount
}

// look says that a mount needs the notices of some files, from a time on.
type look struct {
	Inodes []uint64
	Since  time.Time
}
