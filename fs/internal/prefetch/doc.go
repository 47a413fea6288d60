// Package prefetch does work on the origin before a program asks for it.
//
// A mount has one [Prefetcher]. Its work comes from sources of hints, which call neither the origin
// nor the cache themselves. One queue takes hints from the sources in turn, and one executor carries
// them out: it looks a path up, lists a directory, or opens a file and fills its copy.
//
//	Source       It starts                                It is bounded by
//	directories  after a few misses in one directory      credit that programs earn by reading
//	walk         once a program leaves no directory out   credit for each directory that it lists
//	replay       with a job that has a trace              credit for each event that the job repeats
//	Plan         when a user names files                  the room in the cache
//
// With a TTL of zero only file data is prefetched, since any other answer would have to be asked
// for again. Files that may be on tape are read only for a plan.
//
// Each source has a mutex of its own, which it never holds while it calls the queue. The queue
// holds its mutex while it asks a source for a hint. Neither is held during a call to the [Tree] or
// the [Cache], so the mount may report what programs do from inside its own lock.
package prefetch
