// Package prefetch does work on the origin before a program asks for it.
//
// A mount has one [Prefetcher]. Its work comes from sources of hints, which call neither the origin
// nor the cache themselves. One queue takes hints from the sources in turn, and one executor carries
// them out: it looks a path up, lists a directory, or opens a file and fills its copy.
//
// These are the sources, with what starts each and what bounds it:
//
//   - A directory is listed after 3 lookups there have gone to the origin, plus one for each 64 KiB
//     of its size. That happens once in each TTL, and at most every 10 s.
//   - The attributes of its files follow after as many lookups, if the program opens fewer than half
//     of those files. Each lookup by the program allows 8 more.
//   - Its files of up to 1 MiB follow after as many opens have had to wait. Unless the program has
//     listed the directory, those above 64 KiB and twice the last miss are left out. They are paid for
//     with credit that programs earn by reading, and nothing is evicted for them.
//   - While more than a quarter of those files get read, one miss counts as 3, and a program's listing
//     of a directory has its subdirectories listed too, if there are 64 at most.
//   - A walk, as by find, is followed once it has finished two directories without leaving out a
//     subdirectory. Each directory that it lists allows 8 more.
//   - A replay fetches what a trace names, and brings the chunks that are cached already into memory.
//     It fetches 32 MiB, plus twice what the job has used of the trace.
//   - A [Plan] copies the files that a user names, as far as the cache has room.
//
// With a TTL of zero only file data is prefetched, since any other answer would have to be asked
// for again. Files that may be on tape are read only for a plan.
//
// Each source has a mutex of its own, which it never holds while it calls the queue. The queue
// holds its mutex while it asks a source for a hint. Neither is held during a call to the [Tree] or
// the [Cache], so the mount may report what programs do from inside its own lock.
package prefetch
