// Package cache keeps copies of files on a local disk, within a budget that one process owns.
//
// A copy is one sparse file for one version of one path. It is filled a chunk at a time from a
// [Source]. Each chunk is charged to the ledger before it is fetched, and checked against its
// CRC-32C before it is first served. Nothing that happens to the disk or the ledger is an error
// to a reader: without room, with a damaged copy, or past a deadline, the bytes come from the source.
//
// [OpenLedger] is for the one process that owns the directory. Each mount uses [Connect], whose
// [Cache] is a client of that ledger, and reads and writes the cache files itself. docs/cache.md
// describes the whole.
//
//	internal/ledger    room, eviction and the index
//	internal/wire      the messages between the ledger and a client
//	internal/link      the client's connection, and its deadlines
//	internal/copyfile  the client's reads, checks and writes
//	internal/store     the format on the disk
//
// A client's state is its view, under one lock that is never held while waiting for the disk, the
// ledger or a source. Methods whose names end in Locked need it. [Cache.Has], [Cache.Open],
// [Cache.Declare], [Cache.State], [Cache.Ready], [Reader.Complete], and a [Scratch]'s Add, AddFiles,
// Files, Used and Size touch memory only.
// Everything else may wait, within a deadline.
package cache
