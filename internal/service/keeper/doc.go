// Package keeper holds one mount open while servers and daemons come and go.
//
// A keeper owns the descriptors that make up a mount: the FUSE device, the origin, the
// memory in which a server keeps unanswered requests and its nodes, and whatever the server
// asks it to hold. It reads none of them. When its server dies it starts another, and passes
// them all on, so that the kernel never sees the gap. The keepers of one process share a server.
//
// A keeper also sees to it that its cache has a daemon, and replaces one that is suspended. It starts
// servers and daemons from its own running program, so all of a mount's processes are of one release.
//
// A keeper is either a process of its own ([Detach]) or a part of one that has other work:
// [Prepare], mount, [Keeper.Serve], and at last unmount, [Keeper.End], [Keeper.Close] and [HandOver].
//
// Each keeper also listens on a socket named for its mount. That tells a mount which is
// between servers from a dead one, and lets [Unmount] see the keeper finish.
//
// # Stuck threads
//
// A killed process keeps all its descriptors for as long as one of its threads waits for a hung origin,
// so the end of a socket does not prove a death. Each server and daemon therefore gives its keepers a
// lifeline: a pipe whose other end belongs to a thread with a descriptor table of its own, which dies at
// once. A keeper starts processes from another such thread, because exec closes descriptors, and closing
// a file of the origin can hang or use up a write error.
//
// # A keeper that is stopped or killed
//
// Its server goes on, but nothing would replace that. When both are gone the mount is dead, and the next
// keeper or `clean` clears up after it; see package cachedir.
//
// # Callers in a container
//
// A FUSE request carries a thread id from the PID namespace in which the mount was made. That is the
// server's own, except under Apptainer's --fusemount. There the keeper finds the container's first
// process among its relatives, and the server translates ids through that process's descendants.
package keeper
