// Package ledger owns a cache directory's space. It knows every copy, grants the room for each
// chunk, evicts, keeps the promises made to scratches, and writes the index. Its clients read
// and write the cache files themselves. docs/cache.md describes the whole.
//
//	table    the entries, their order of eviction, and what they are charged
//	budget   the arithmetic of room
//	fills    the chunks that clients are fetching
//	session  one connection: its holds and the directories that it watches
//	account  one mount, which may outlive its connection: its users, pins and scratches
//	embargo  the reasons why nothing may be evicted just now
//	evictor  picks victims and removes files
//	janitor  the index, and recovery from whatever happens to the directory
//
// Locks are taken in this order: janitor.upkeep, evictor.turn, Ledger.mu. The first two are held
// during calls to the disk. Ledger.mu never is, and a loop over many entries gives it up every
// few hundred steps. It guards the table, the fills, the embargo, and all sessions and accounts,
// so their methods need it, as do the Ledger's whose names end in Locked.
package ledger
