// Package stageout copies a job's outputs from a local layer to their destination, so that the
// destination is always a state from which a job can resume.
//
// A [Mirror] scans the layer again and again, and compares it with its record of what has arrived.
// Scans need no inotify watches, which a large tree would run out of, and no event can be lost. Once the
// job pauses between two saves, all that has changed leaves in one round:
//
//  1. Capture: open the files, so that the job can rename or remove them meanwhile.
//  2. Resolve: look at each name in the destination, to see what is there and who wrote it.
//  3. Judge: put aside what the job's failure may have cut short.
//  4. Copy: write and sync many files at once, in temporary directories.
//  5. Publish: rename them one by one, in the order in which the job finished them.
//  6. Remove what the job has removed, unless anything before has failed.
//
// Logs stand outside that order. They have rounds of their own, and are appended to in place.
//
// As an overlay's upper directory, the layer has a whiteout for each older name that the job has removed,
// and marks a directory as opaque if the job has made it anew. A part of the layer that cannot be read
// is never taken for removed, and no local file is removed before the job has ended.
package stageout
