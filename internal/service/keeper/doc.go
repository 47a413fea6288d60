// Package keeper holds one mount open while servers and daemons come and go.
//
// A keeper owns the descriptors that make up a mount: the FUSE device, the origin, the
// memory in which a server keeps unanswered requests and its nodes, and whatever the server
// asks it to hold. It reads none of them. When its server dies it starts another, and passes
// them all on, so that the kernel never sees the gap. The keepers of one process share a server.
//
// A keeper also sees to it that its cache has a daemon. It starts servers and daemons from its
// own running program, so all of a mount's processes are of one release.
//
// A keeper is either a process of its own ([Detach]) or a part of one that has other work:
// [Prepare], mount, [Keeper.Serve], and at last unmount, [Keeper.End], [Keeper.Close] and [HandOver].
//
// Each keeper also listens on a socket named for its mount. That tells a mount which is
// between servers from a dead one, and lets [Unmount] see the keeper finish.
package keeper
