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
//
// The lock is taken before any lock of the cache, and never together with another mount's. It does not
// guard package prefetch. Builds with -race check the table's invariants at the end of each step.
//
// # The path of one read
//
//  1. LOOKUP. The kernel or the table answers while the node is fresh, and a fresh listing answers "not
//     found". Otherwise the origin is asked.
//  2. OPEN. The file is opened on the origin, which checks both its version and the user's right. That is
//     skipped if the copy is whole, this user has opened this version, and the node is fresh. With
//     passthrough the kernel gets the copy itself, and no READ follows.
//  3. GETATTR comes before each read once the attributes have run out; see openfile/beforeread.go.
//  4. READ comes only if the kernel lacks the pages. Package cache serves it, and the origin's attributes
//     must still be the version's after a fetch. A chunk that is fetched alone goes out as four requests,
//     since one seldom fills a link.
//
// A worker that is about to wait must first wake another to read the next request, which costs more than
// most answers. So it first tries the methods in quick.go, which never wait.
//
// An open that finds a new version answers ESTALE and retires the node. The kernel then looks the name up
// again and gets a new node, so its pages never mix two versions. It retries only once, so the second open
// must succeed with whatever it finds.
//
// A file that is young, open for writing or locked behaves as on the origin's own client. The kernel ignores
// an answer that a notification or another thread's stat has overtaken, so the server drops such a file's pages
// itself before it answers. From Linux 6.6, a handle that both reads and writes bypasses the pages.
//
// # Words
//
//	journal         a record of the mount's state in shared memory, from which the next server continues
//	node            what the kernel calls an inode; every later server keeps its id
//	dentry          a name in a directory; a negative one is remembered as missing
//	handle          one open of a file
//	version         a file's inode number, size, mtime and ctime
//	copy, chunk     the cached data of one version, and a 1 MiB part of it
//	fresh           fetched within the TTL, with no change or invalidation since
//	settled         unchanged for 2 s; only a settled version is cached, and any other is young
//	revalidate      to ask the origin whether a node still has its version
//	invalidate      to make the kernel forget attributes, pages or a name
//	follow          to move an open file's readers on to a newer version
//	retire          to take a node's names away, so that the next lookup gets a new node
//	step            one critical section of the mount's lock, and one atomic entry in the journal
//	name lock       a mark on a node while a call changes its name
//	save            an all-or-nothing write, through a temporary file
//	backup          the file .NAME.previous, which keeps what a save replaced
//	abandoned call  a call that is still running on the origin although nobody waits for it
package fs
