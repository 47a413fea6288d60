// Package relay carries notices of changes between the mounts of one cache, so that each sees
// the others' changes at once.
//
// Each mount has a [Member], which is connected to the daemon's [Hub]. The hub tells a member which
// other origins overlap its own, so a mount with no such neighbour sends nothing. A change waits
// until its notice has been applied everywhere.
//
// Any process may be stopped with its job, or be replaced. So a sender waits for a silent peer
// only once. Later notices wait in a bounded backlog, and if that overflows the peer is told to
// distrust all that it knows under a directory. A member that connects again gets the notices that
// it may have missed.
package relay
