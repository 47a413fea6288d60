// Package share makes the nodes of one job one cache for its read-only origins.
//
// Each node is a member, and has a rank. Every question that a mount could ask its origin has an
// owner among the ranks, which answers it from its own cache. groupcache picks the owner, and
// carries and merges the requests. memberlist spreads addresses and deaths. Both are protected by a
// random key, which the members find in a private directory that they all see.
//
// A node may run several tasks, each with a server of its own. One of them, the leader, listens and
// gossips for the node. The others get the roster from it, and one of them succeeds it.
//
// Nothing here is an error to a mount. A question that no peer answers in time goes to the origin.
package share
