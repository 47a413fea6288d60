// Package fs answers the kernel's FUSE requests for one mount, from the origin and the cache.
//
// It holds the handlers, and a mount's start and end. A handler turns a request into calls on the
// owners of the mount's state, which are the packages under internal; assemble.go makes them, each
// after those that it uses. The main ones are inode (the table of nodes), metadata, openfile and save.
// lower.go has the handlers that differ when the mount is the lower layer of an overlay.
//
// One lock guards all of a mount's state, and each critical section is one step in the journal.
// A method whose name ends in Locked, and any method of the table, must be called inside a step.
// All others must be called outside. Nothing slow happens in a step: no call to the origin, the
// cache's disk or the daemon, and no notification. Calls that change a name lock that name instead,
// and others wait for it in a way that can be given up.
package fs
