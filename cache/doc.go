// Package cache keeps copies of files on a local disk, within a budget that one process owns.
//
//	server A ── client ─┐  list, reserve, report
//	                    ├─ ledger    in the daemon: room, eviction, the index
//	server B ── client ─┘
//	              │ reads and writes
//	              └─ cache files
//
// [OpenLedger] is for the one process that owns the directory, so that no two have to agree about
// space. Each mount uses [Connect]. Its [Cache] is a client of that ledger, which fetches from a
// [Source], and reads, checks and writes the cache files itself. File data never passes through the
// ledger. Nothing that happens to the disk or the ledger is an error to a reader: without room, with
// a damaged copy, or past a deadline, the bytes come from the source.
//
//	internal/ledger    room, fills, eviction and recovery
//	internal/index     the ledger's bbolt file
//	internal/store     the format on the disk
//	internal/wire      the messages between the ledger and a client
//	internal/link      the client's connection
//	internal/copyfile  the client's reads, checks and writes
//	internal/ballast   the blocks that are held for a scratch
//
// # Words
//
//	copy     one sparse file for one version of one path; it is whole once it has every chunk
//	fill     the room that is reserved for one chunk, with the right to fetch it
//	hold     a client's report that it has a copy open; it ends with the connection at the latest
//	pin      an exemption from eviction for a path's copy; it ends with the mount
//	promise  the blocks and inodes that are reserved for a scratch; it ends with the mount
//	view     what one client knows of the directories that it has asked about
//
// # The view
//
// A client asks about a whole directory once. From then on the ledger tells it when a copy there
// becomes whole or is dropped, so a warm open makes no call. Uses and holds are reported in batches.
// A view can be out of date, which costs a miss and never wrong bytes, since a cache file's name is
// never used again. A closed copy of one chunk takes about 43 bytes in it, and directories without
// copies are forgotten.
//
// Without a ledger a client goes on serving what its view has. It connects again, and declares its
// holds, uses, pins and promises to the next one.
//
// # Filling
//
// A chunk of 1 MiB is the unit of fetching, charging and checking, and the readers of one client
// share one fetch. The client asks the ledger for the chunk, and acts on its [wire.Verdict]. A file
// that is larger than the client's `ulimit -f` is not cached by that client.
//
// A run of reads is read ahead by twice its length so far, and chunks that are cached are checked
// before the reader gets to them. A file that is missed all over is fetched whole while it is open.
// See readahead.go. A few chunks wait in memory for their reader, with or without room on the disk.
//
// # Purges
//
// A file that is only ever read from caches looks unused to a purge that goes by access time. So the
// ledger records the day on which each copy's source was last read, and a week later asks a client
// that uses the copy to read one byte of the source; see [Cache.KeepSourcesInUse].
//
// # Locks and waiting
//
// Locks are taken in this order: the file system's, Scratch.resizing, Scratch.mu, view.mu, and then
// those of a file or of the link. view.mu guards all of a client's state, and methods whose names end
// in Locked need it. It is never held while waiting for the disk, the ledger or a source, and a loop
// over many entries gives it up now and then.
//
// [Cache.Has], [Cache.HasAnyVersion], [Cache.Open], [Cache.Declare], [Cache.State], [Cache.Ready],
// [Reader.Complete], and a [Scratch]'s Add, AddFiles, Files, Used and Size touch memory only.
// Everything else may wait, within a deadline; see times.go. Once one has passed, later calls of the
// same kind fail at once until the overdue one returns, so something that hangs costs one wait.
package cache
