// Package histories tests that a mount is never worse than its origin.
//
// A history is a seeded list of calls, which real processes make one at a time on two mounts of one
// origin. The oracle gets each call's result and what the origin holds after it, and needs one
// explanation for them all: the bare origin's behaviour, apart from the liberties in liberties_test.go.
// The same histories run on the bare origin, where the oracle must need no liberty.
//
//	go test -count=1 ./test/histories -args -seed=1000 -histories=2000 -steps=120
//
// A failure prints its seed and a shortened history. File contents are shown with one letter for each
// block, and a dot for a block of zeros.
package histories
