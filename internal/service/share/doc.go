// Package share makes the nodes of one job one cache for its read-only origins.
//
// Each node is a member, and has a rank. Every question that a mount could ask its origin has an
// owner among the ranks, which answers it from its own cache. A consistent hash picks the owner,
// and HTTPS carries the requests. memberlist spreads addresses and deaths. Both are protected by a
// random key, which the members find in a private directory that they all see.
//
// The tasks of a step have one server on each node, and that server is the member. A rank can still have
// several members, one after another or at once: a server is replaced, a script calls run twice, or two
// tasks have different settings. The others then ask the newest. So a meeting keeps its key until its
// last member has left.
//
// Nothing here is an error to a mount. A question that no peer answers in time goes to the origin.
package share
