package save

import (
	"slices"
	"syscall"
	"time"

	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
	"stagefs/internal/sys/proc"
)

// state is how a save stands. One that has been published or discarded has none.
type state uint8

const (
	// writing is the first state. A write by a process leads back to it from closed.
	writing state = iota
	// closed means that a process has closed all its descriptors since the last write.
	closed
	// suspect means that the last process to close it was killed, though it never wrote.
	suspect
	// torn means that a write was lost on its way to us. The save can only be discarded.
	torn
)

// verdict is what to do with a save after an event.
type verdict uint8

const (
	// verdictWait leaves the save as it is.
	verdictWait verdict = iota
	// verdictPublish syncs the temporary file and renames it into place.
	verdictPublish
	// verdictDiscard gives the save up, so that the old file stays.
	verdictDiscard
)

// maxWriters is how many of the processes that wrote are remembered.
const maxWriters = 64

// Save is one all-or-nothing write. It is not safe for concurrent use.
type Save struct {
	tempName string
	noteKey  string // names the note by which a sweep finds the temporary file
	oldInode uint64 // what the kernel goes on showing until it is asked for the attributes
	// oldWasRead says that the job has read the old file, and so has most likely resumed from it.
	oldWasRead bool
	// synced says that the program has been told that some of its bytes are safe.
	synced bool
	// interrupted says that the job got a signal while the save was open.
	interrupted bool
	// backedUp says that the old file has its second name already.
	backedUp bool
	// emptied says that the old file has been truncated, for the save to be copied into it.
	emptied bool
	// mayBeRenamed says that an earlier try to publish may have made the rename, or may still be
	// making it. It is not in the journal, because it holds for every save that a server inherits.
	mayBeRenamed bool

	state      state
	as         *origin.Identity // who it is published as; a later server takes that from its first writer
	opener     proc.Thread      // a process
	writers    []proc.Thread    // the last few processes that wrote
	lastThread proc.Thread      // the last thread that did
	mapped     bool             // pages of a mapping were written, which names no process

	size    int64
	written int64 // every byte before this has been written

	began   int64 // on this node's clock, in nanoseconds since 1970
	created int64 // the same instant on the origin's
	old     oldFile
}

// oldFile is what had the name when the save began.
type oldFile struct {
	exists      bool
	ino         uint64
	size, mtime int64
}

// newSave starts a save. temp describes its empty temporary file, and old the file to replace, if any.
func newSave(tempName, noteKey string, opener proc.Thread, temp, old origin.Attr) *Save {
	return &Save{
		tempName: tempName, noteKey: noteKey, opener: opener, began: time.Now().UnixNano(), created: temp.Ctime,
		old: oldFile{exists: old.IsRegular(), ino: old.Ino, size: old.Size, mtime: old.Mtime},
	}
}

// replaces reports whether the name had a file when the save began.
func (s *Save) replaces() bool { return s.old.exists }

// hasOlderVersion reports whether the save protects anything. An empty file is no version.
func (s *Save) hasOlderVersion() bool { return s.old.size > 0 }

// processes are those that are known to have had the file.
func (s *Save) processes() []proc.Thread { return append(slices.Clone(s.writers), s.opener) }

// knowsThread reports whether that thread wrote last, so that its process need not be looked up.
func (s *Save) knowsThread(thread proc.Thread) bool { return s.lastThread == thread }

// writtenBy says who made a write. The thread is zero for pages of a mapping, and the process is
// zero if it is known already.
func (s *Save) writtenBy(thread, process proc.Thread) {
	s.lastThread = thread
	if process != 0 && !slices.Contains(s.writers, process) {
		oldest := max(0, len(s.writers)+1-maxWriters)
		s.writers = append(s.writers[oldest:], process)
	}
	if thread == 0 {
		s.mapped = true
	} else if s.state == closed {
		s.state = writing
	}
}

// wrote is a write of the range from off to end. An empty range is a preallocation up to there.
func (s *Save) wrote(off, end int64) {
	s.size = max(s.size, end)
	if off <= s.written {
		s.written = max(s.written, end)
	}
}

// resized is a truncation to that size.
func (s *Save) resized(size int64) {
	s.size = size
	s.written = min(s.written, size)
}

// signalled is a signal that the job got at that time.
func (s *Save) signalled(at time.Time) { s.interrupted = s.interrupted || s.began <= at.UnixNano() }

// writeLost is a write that failed before it reached us. Its writer may close as if all were well.
func (s *Save) writeLost() { s.state = torn }

// closedByKill is the close of a process that is dying of a signal. A child that only inherited the
// descriptor proves nothing, unless it turns out to have been the last.
func (s *Save) closedByKill(process proc.Thread) verdict {
	if process == s.opener || slices.Contains(s.writers, process) {
		return verdictDiscard
	}
	if s.state == writing {
		s.state = suspect
	}
	return verdictWait
}

// closedBy is the close of a process's last descriptor and mapping of the file. It publishes if
// that process has made the file: it opened and wrote it, or it wrote it beside another opener.
// Otherwise the save waits for its last holder, as a shell closes a redirect before its child has finished.
func (s *Save) closedBy(process proc.Thread, onlyHandle bool) verdict {
	if s.state != torn {
		s.state = closed
	}
	wrote := s.mapped || slices.Contains(s.writers, process)
	if wrote && (process == s.opener || !onlyHandle) {
		return verdictPublish
	}
	return verdictWait
}

// released is the end of the last handle.
func (s *Save) released() verdict {
	if s.state == suspect {
		return verdictDiscard
	}
	return verdictPublish
}

// mountEnded is the end of the mount. If the kernel has let go of it, a closed save has only lost
// its RELEASE on the way.
func (s *Save) mountEnded(unmounted bool) verdict {
	if unmounted && s.state == closed {
		return verdictPublish
	}
	return verdictDiscard
}

// isOnlyCopy reports whether the bytes of a save that has failed with that error have to stay. They
// do if the program was told that they are safe, or if the origin has no other version. But a full
// quota is not left full for bytes that nobody was promised.
func (s *Save) isOnlyCopy(errno syscall.Errno) bool {
	outOfSpace := errno == syscall.EDQUOT || errno == syscall.ENOSPC
	return s.synced || s.emptied || !s.hasOlderVersion() && !outOfSpace
}

// merge says how a save's bytes go together with the file that has its name.
type merge uint8

const (
	// mergeReplace is for a name that nobody else has written since the save began.
	mergeReplace merge = iota
	// mergeOverlay writes the save over the start of another writer's file, which gives what the origin would have.
	mergeOverlay
	// mergeConflict means that the other writer's bytes cannot be told from those that the save's truncation
	// should have removed, or the save's own from its gaps.
	mergeConflict
)

// oldFileEmptied is the news that another writer of the temporary file has truncated the old one.
func (s *Save) oldFileEmptied() { s.old.size = 0 }

// mergeWith judges the file that has the save's name now, which is zero if there is none.
func (s *Save) mergeWith(now origin.Attr, why occasion) merge {
	sameFile := s.old.exists && now.Ino == s.old.ino
	unchanged := sameFile && now.Size == s.old.size && now.Mtime == s.old.mtime
	olderThanSave := now.Mtime < s.created
	if !now.IsRegular() || unchanged || olderThanSave || s.emptied {
		return mergeReplace
	}
	coversAll := s.written >= now.Size
	leavesOldBytes := sameFile && s.written < s.old.size
	hasGaps := s.written < s.size
	waitsForItsTurn := why == forLock && s.size == 0
	if coversAll || why == forTruncation || !leavesOldBytes && !hasGaps && (sameFile || waitsForItsTurn) {
		return mergeOverlay
	}
	return mergeConflict
}

// fields writes or reads the save in the journal.
func (s *Save) fields(f *journal.Fields) {
	f.Text(&s.tempName)
	f.Text(&s.noteKey)
	journal.Number(f, &s.state)
	journal.Number(f, &s.opener)
	journal.List(f, &s.writers, journal.Number)
	journal.Number(f, &s.oldInode)
	journal.Number(f, &s.old.ino)
	for _, flag := range [...]*bool{&s.oldWasRead, &s.synced, &s.interrupted, &s.backedUp, &s.emptied, &s.mapped, &s.old.exists} {
		f.Flag(flag)
	}
	for _, number := range [...]*int64{&s.size, &s.written, &s.began, &s.created, &s.old.size, &s.old.mtime} {
		journal.Number(f, number)
	}
}
