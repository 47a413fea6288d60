package stageout

import (
	"archive/zip"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The kernel closes a killed writer's files just as the writer would have, and no file system of ours stands
// between the job and the local disk. So whether a file is whole has to be told from times and sizes.

// smallFile is a size that programs write in one call, so such a file is whole or empty.
const smallFile = 4096

// doubt is what becomes of a file that may be cut short.
type doubt int

const (
	whole doubt = iota
	// keepPrevious publishes it, and keeps the file that it replaces as .NAME.previous.
	keepPrevious
	// putAside leaves the name as it is, and publishes the file as .NAME.partial.
	putAside
)

// fate is what has befallen a job so far.
type fate struct {
	signalled instant // the last signal that may make a program abandon a save, or zero
	ended     instant // zero while it runs
	status    int
	cutShort  bool // see [Ending]
	others    bool // likewise
}

// statusOf is the exit status that stands for death by a signal.
func statusOf(signal unix.Signal) int { return 128 + int(signal) }

func (f fate) failed() bool { return f.status != 0 || f.cutShort }

func (f fate) killed() bool {
	const lastSignal = 64
	return f.cutShort || f.status > statusOf(0) && f.status <= statusOf(lastSignal)
}

// gotNoWarning reports whether the job has died in a way that no handler follows with a save.
func (f fate) gotNoWarning() bool {
	sudden := []int{statusOf(unix.SIGKILL), statusOf(unix.SIGSEGV), statusOf(unix.SIGBUS), statusOf(unix.SIGABRT)}
	return f.signalled == 0 || f.cutShort || slices.Contains(sudden, f.status)
}

// findCut returns the files that may have been open when the job was signalled, killed or failed, or the disk was full.
func (f fate) findCut(shot *snapshot, sightings map[string]*sighting) map[string]bool {
	cut := map[string]bool{}
	steps := map[instant]instant{}
	// A job that went on to another step had finished the file before.
	wasOpenAt := func(s *sighting, event instant) bool {
		if _, known := steps[event]; !known {
			steps[event] = lastStepBefore(shot, event)
		}
		lastWrite := s.mtime
		if s.size == 0 { // From Linux 6.13, its own making may give its directory a later time.
			lastWrite = lastWrite.add(tick)
		}
		return steps[event] <= lastWrite || s.lingered()
	}
	for path, s := range sightings {
		wasOpenUnderItsName := s.openUntil != 0 && s.ctime == s.mtime
		if !s.isRegular() || shot.wasRenamed(path) && !wasOpenUnderItsName {
			continue
		}
		seenClosedBefore := func(event instant) bool { return s.closedAt != 0 && s.closedAt < event.add(-signalLag) }
		outlivedSignal := s.mtime > f.signalled.add(signalLag) || s.size <= smallFile && s.size > 0 && s.mtime > f.signalled.add(-tick/2)
		bySignal := f.signalled != 0 && !outlivedSignal && !seenClosedBefore(f.signalled) && wasOpenAt(s, f.signalled)
		byDeath := f.killed() && f.gotNoWarning() && !seenClosedBefore(f.ended) && wasOpenAt(s, f.ended)
		byFailure := f.failed() && s.lingered() && !seenClosedBefore(f.ended)
		byFullDisk := s.diskFull && wasOpenAt(s, shot.taken)
		if (bySignal || byDeath || byFailure || byFullDisk) && !hasLogName(path) {
			cut[path] = true
		}
	}
	return cut
}

// lastStepBefore is when the job last made, renamed or removed a name, or wrote a marker.
func lastStepBefore(shot *snapshot, event instant) (last instant) {
	for path, found := range shot.entries {
		if found.mtime < last || found.mtime > event {
			continue
		}
		if found.isLink() { // It follows what it points at, even within one tick.
			last = found.mtime + 1
		}
		isMarker := found.isRegular() && found.size > 0 && found.size <= smallFile && !hasLogName(path)
		if found.isDir() || isMarker {
			last = found.mtime
		}
	}
	return last
}

// save is what decides the doubt about one file, or about a directory that replaces another.
type save struct {
	size, oldSize     int64
	replaces          bool
	isCheckpoint      bool // by its name
	renamed           bool // into its place, which a program does only with a whole file
	cut               bool // see [fate.findCut]
	justBeforeFailure bool // so an exception may have closed it
	unmarked          bool // see [round.findUnmarked]
	format            format
	recent            bool // it was written within holdLimit of the job's end
}

// shrank tells a save that was given up, which is nearly always shorter than the one before.
// The size of a compressed file varies a little.
func (s save) shrank() bool {
	return s.replaces && !s.renamed && s.oldSize >= smallFile && s.size < s.oldSize-s.oldSize/64
}

func (s save) judge(failed bool) doubt {
	if s.isCheckpoint && s.format == brokenZip {
		return putAside
	}
	if !s.replaces {
		if failed && s.cut && s.isCheckpoint {
			return putAside
		}
		return whole
	}
	cut := s.cut && (s.size > smallFile || s.size < s.oldSize)
	halved := s.oldSize >= chunkSize && s.size < s.oldSize/2
	switch {
	case failed && cut && s.size != s.oldSize, failed && s.recent && (s.shrank() || s.unmarked):
		return putAside
	case cut, s.isCheckpoint && s.justBeforeFailure && !s.renamed, s.shrank() && (s.isCheckpoint || halved):
		return keepPrevious
	}
	return whole
}

// format is what a file's own bytes say about whether it is whole.
type format int

const (
	unknownFormat format = iota
	// brokenZip has lost its end. PyTorch, NumPy and Keras save zip files, whose index comes last.
	brokenZip
	// database is SQLite's, which recovers from a kill by its journal. An older version must not get that journal.
	database
)

func formatOf(s *source) format {
	switch {
	case s.open() != nil:
		return unknownFormat
	case s.has(0, []byte("SQLite format 3\x00")):
		return database
	case !s.has(0, []byte("PK\x03\x04")):
		return unknownFormat
	}
	if _, err := zip.NewReader(s.file, s.version.size); errors.Is(err, zip.ErrFormat) && s.check() == nil {
		return brokenZip
	}
	return unknownFormat
}

// isJournal knows the files beside a SQLite database. They grow like logs, but must leave together with that.
func isJournal(path string) bool {
	return strings.HasSuffix(path, "-wal") || strings.HasSuffix(path, "-shm") || strings.HasSuffix(path, "-journal")
}
