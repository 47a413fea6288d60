// Package ledger owns a cache directory's space. It knows every copy, grants the room for each
// chunk, evicts, keeps the promises made to scratches, and writes the index. Its clients read
// and write the cache files themselves, so they must be of its own user. Package cache has the words.
//
//	entry    one copy, which takes about 100 bytes and its name if it has one chunk
//	table    the entries, their order of eviction, and what they are charged
//	forest   the staged trees, and what they are charged
//	budget   the arithmetic of room
//	fills    the chunks that clients are fetching
//	session  one connection: its holds and the directories that it watches
//	account  one mount, which may outlive its connection: its users, pins and scratches
//	embargo  the reasons why nothing may be evicted just now
//	evictor  picks victims and removes files
//	janitor  the index, and recovery from whatever happens to the directory
//
// # Room
//
// A copy is charged for its blocks, its record in the index and its name. The index, the directories
// and the log count too. A fill is granted only if the total stays within the limit, and the disk
// keeps its minimum free and what scratches were promised, in blocks and in inodes.
//
// A fill is given to another client when its owner's connection ends or goes silent, or when it is
// overdue. The first owner may still wake up and write. That is harmless, because it writes the same
// bytes and a client never frees blocks. A fill that may have written without storing its chunk stays
// charged to the copy.
//
// A scratch's blocks are held by its client's ballast, for which the ledger evicts. Its inodes are
// reserved here; see [FileLimit]. A soft scratch has no ballast. Its server reports the unused part,
// and the ledger keeps that much of the disk free. An elastic scratch has no size either. The ledger
// keeps one [Headroom] free for all of those, and their servers call as soon as that shrinks.
//
// The scratch that root makes for a user's job outranks pins, and the other users' caches on the disk; see
// [Siblings]. Those also share the default limit.
//
// A staged tree is charged as a whole, for what its maker has reserved; see [Ledger.ResizeTree]. The charge is
// in the tree's note, and jobs hold it by flock, so the ledger only reads the disk, and a new one knows all.
//
// # Eviction
//
// Package evict orders the victims. They are picked under the lock, and their files are removed
// without it. A charge ends only when the file is gone. A file that any process has open or mapped
// stays, and stays charged. That covers holds that have not been reported yet, and passthrough
// mappings, which outlive their holds. An idle tree goes whole: before any copy that a live mount has used,
// or that was made after the tree's last use.
//
// # When a process ends
//
// A server's holds and fills end with it. Its pins and promises stay for the next server, for as long
// as mounts/ID is locked.
//
// A new ledger evicts nothing until every live mount has declared, or it has waited long for one
// that is suspended. The pins that the index records stay in force until the last has declared. A
// mount that has never declared is not waited for, since it is only starting.
//
// After a kill, the index lacks the last fills. The next ledger removes the files that the index does
// not name, and frees the unknown chunks of partial copies. If a client has such a copy open, its
// extra blocks are charged instead. If the index outgrows the daemon's `ulimit -f`, it is left as it
// is, and nothing more is cached until another daemon starts.
//
// # Locks
//
// Locks are taken in this order: janitor.upkeep, evictor.turn, Ledger.mu. The first two are held
// during calls to the disk. Ledger.mu never is, and a loop over many entries gives it up every
// few hundred steps. It guards the table, the fills, the embargo, and all sessions and accounts,
// so their methods need it, as do the Ledger's whose names end in Locked. In a build with the race
// detector, every unlock checks the invariants.
package ledger
