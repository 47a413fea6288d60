// Package stageout copies a job's outputs from a local directory to their destination, while the
// job runs and when it has ended.
//
// A [Mirror] scans the local directory again and again, and compares it with its record of what it
// has delivered. Scans need no inotify watches, which a large tree would run out of, and no event
// can be lost: the last scan alone decides whether everything has arrived.
//
// These rules keep the only copy of a file safe:
//
//   - A file is written under a temporary name, synced, closed and only then renamed. A copy whose
//     source changed meanwhile is discarded.
//   - Only what this mirror has delivered is removed from the destination. Removals follow the
//     copies that were waiting, so an old checkpoint goes after the new one has arrived.
//   - A part of the local directory that cannot be read is never taken for removed.
//   - A local file is removed only after the job's end, and only if it has arrived.
package stageout
