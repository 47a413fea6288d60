// Package keeper holds one mount open while daemons come and go.
//
// A keeper owns the descriptors that make up a mount: the FUSE device, the origin, the
// memory in which a daemon keeps unanswered requests and its nodes, and whatever the daemon
// asks it to hold. It reads none of them. When its daemon dies it finds or starts another,
// and passes them all on, so that the kernel never sees the gap.
//
// A keeper is either a process of its own ([Detach]) or a part of one that has other work:
// [Prepare], mount, [Keeper.Serve], and at last unmount, [Keeper.End] and [Keeper.Close].
//
// Each keeper also listens on a socket named for its mount. That tells a mount which is
// between daemons from a dead one, and lets [Unmount] see the keeper finish.
package keeper
