// Package keeper holds one mount open while servers and daemons come and go.
//
// A keeper owns the descriptors that make up a mount: the FUSE device, the origin, the
// memory in which a server keeps unanswered requests and its nodes, and whatever the server
// asks it to hold. It reads none of them. When its server dies it starts another, and passes
// them all on, so that the kernel never sees the gap. The keepers of one process share a server.
//
// A keeper also sees to it that its cache has a daemon. If that daemon is older than servers, the
// keeper gives it the mount to serve, and turns to a server of its own once a newer daemon runs.
//
// A keeper is either a process of its own ([Detach]) or a part of one that has other work:
// [Prepare], mount, [Keeper.Serve], and at last unmount, [Keeper.End], [Keeper.Close] and [HandOver].
//
// Each keeper also listens on a socket named for its mount. That tells a mount which is
// between servers from a dead one, and lets [Unmount] see the keeper finish.
package keeper
