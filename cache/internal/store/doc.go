// Package store is the cache's format on the disk: what a copy is, how the index records it, and
// where its file lies. The ledger and its clients share it.
//
// # The directory
//
// The format's version is 2. A directory with a later one is refused.
//
//	format         the line "stagefs cache format 2"
//	data/X/ID      one sparse file for each copy; ID is the time of its making in microseconds, in
//	               hexadecimal, and X is its last digit
//	index          a bbolt file: bucket "entries" maps each id (8 bytes, big-endian) to a record, and
//	               bucket "state" has the key "tidy" only if the last daemon ended with every file
//	               and block in the index
//	index.loading  its length counts the starts that died while reading the index; after three, the
//	               index is dropped
//	mounts/ID/     one for each live mount, under flock, with notes of pending saves, and a scratch's
//	               files and ballast; its sticky bit says that the mount has declared itself to a
//	               ledger; it outlives its mount while it keeps outputs (see package cachedir)
//	  stage-out    with outputs, the path of their destination; the files are in scratch/.stagefs-out
//	  stage-out.json  what a later job needs to deliver them; release ac7d043 wrote none
//	trees/         staged trees, which the index does not name; see package treedir
//	origins        a JSON list of the last 256 origins that were mounted, by which status sorts files
//	stagefs.log    the default log
//
// A cache file's mtime is its stamp: two seconds before the second of its id. It is set again after
// each write. Any other program's write moves it, however coarse the clock.
//
// # A record
//
// A record is little-endian, and at most 69 MiB, which is enough for a file of 16 TiB.
//
//	4 × 8        the version: inode, size, and mtime and ctime in nanoseconds
//	8            without flag 2, the cache file's ctime or 0; with it, these bytes are ignored
//	4            the length of the path
//	1            flags: 1 if the copy is whole, 2 if it has checksums, 4 if it is pinned, 8 if it has a day
//	any          the absolute path on the origin
//	2            with flag 8, the day on which the origin's file was last read, counted from 1970;
//	             without it, that is the day of the id
//	4 each       for a whole copy, the CRC-32C of each chunk
//	16 + 4 each  for a partial copy, for each group of 64 chunks in use: the group's number, a bit for
//	             each chunk, and the CRC-32C of each chunk that is present
//	4            the CRC-32C of all the above
//
// A record may reach the disk before its file's data, since the checksums tell after a power cut.
//
// # Older contents
//
// The ledger brings a cache up to date when it opens it, and keeps the cached data. Each record tells
// its own format, so a crash leaves a valid mixture, and the next ledger does the rest. test/upgrade
// has a real cache of each format.
//
//   - The records of format 1 lack flag 2 and the checksums of chunks. The ledger raises the number in
//     "format", and computes them in the background, partial copies first. Until then a copy is served
//     on its stamp and ctime, never by passthrough, and gets no further chunks. One whose stamp or
//     ctime has moved is dropped.
//   - A partial copy of format 1 has no ctime. It is dropped if it changed after the last daemon's clean
//     exit. After a crash only its stamp protects it.
//   - A record whose path has a NUL byte is a directory's stored listing, and is dropped.
package store
