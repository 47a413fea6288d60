// Package cache keeps copies of files on a local disk, within a budget that one process owns.
//
// An entry is one sparse file for one version of one path. It is filled a chunk at a time from
// a [Source], and each chunk is charged to the ledger and allocated before it is fetched. Nothing
// that happens to the disk is an error to a reader: without room, or with a damaged copy, the
// bytes come from the source.
//
// Locks are taken in this order: Cache.upkeep, Scratch.resizing, Cache.evicting, use.writing,
// use.opening, Cache.mu. None is held during a call to a Source.
package cache
