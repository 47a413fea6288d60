// Package fs answers the kernel's FUSE requests for one mount, from the origin and the cache.
//
// A node is what the kernel knows as an inode. The table of nodes is also the cache of metadata,
// and it is written to a journal, so that a later server gives the same ids the same meaning.
// An open file's node stands for one version: a change made elsewhere gets a new node, so the
// kernel's pages never mix two, while a change made through the mount keeps the node.
//
// The state has owners in the packages under internal: inode (the table), atomicsave, filelock,
// prefetch, served and settle. Package invalidate sends all notifications, and package kind says
// what sort of mount this is. This package joins them to FUSE, with one small type for each group
// of requests; assemble.go shows which uses which.
//
// One lock guards all of a mount's state, and each critical section is one step in the journal.
// A method whose name ends in Locked, and any method of the table, must be called inside a step.
// All others must be called outside. Nothing slow happens in a step: no call to the origin, the
// cache's disk or the daemon, and no notification. Calls that change a name lock that name instead,
// and others wait for it in a way that can be given up.
package fs
