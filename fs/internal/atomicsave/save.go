// Package atomicsave decides what becomes of an all-or-nothing write. It makes no system call:
// events go in, and verdicts come out for the file system to carry out.
//
// A save starts when a file with an --atomic name is opened with O_TRUNC. Its bytes go to a
// temporary file, which is either published by a rename or discarded. FUSE does not say which
// close is the last, so the save follows which processes write it and how they close it.
//
// Only a plain save stays hidden until its close. A lock or another writer ends it early, and the
// file is written in place from then on.
package atomicsave

import (
	"slices"
	"syscall"
	"time"

	"stagefs/fs/internal/journal"
	"stagefs/internal/base/proc"
	"stagefs/internal/origin"
)

// State is how a save stands. A published save has none: its file is an ordinary one.
type State uint8

const (
	// Writing is the first state. A write by a process leads back to it from Closed.
	Writing State = iota
	// Closed means that a process has closed all its descriptors since the last write.
	Closed
	// Suspect means that the last process to close it was killed, though it never wrote.
	Suspect
	// Torn means that a write was lost on its way to us. The save can only be discarded.
	Torn
	// Discarded means that the name keeps its old file, and every further call fails.
	Discarded
)

// Verdict is what to do with a save after an event.
type Verdict uint8

const (
	// Wait leaves the save as it is.
	Wait Verdict = iota
	// Publish syncs the temporary file and renames it into place.
	Publish
	// Discard gives the save up, so that the old file stays.
	Discard
)

// maxWriters is how many of the processes that wrote are remembered.
const maxWriters = 64

// Save is one all-or-nothing write. It is not safe for concurrent use.
type Save struct {
	TempName string
	NoteKey  string // names the note by which a sweep finds the temporary file
	OldInode uint64 // what the kernel goes on showing until it is asked for the attributes
	// OldWasRead says that the job has read the old file, and so has most likely resumed from it.
	OldWasRead bool
	// Synced says that the program has been told that some of its bytes are safe.
	Synced bool
	// Interrupted says that the job got a signal while the save was open.
	Interrupted bool
	// BackedUp says that the old file has its second name already.
	BackedUp bool
	// Emptied says that the old file has been truncated, for the save to be copied into it.
	Emptied bool
	// MayBeRenamed says that an earlier try to publish may have made the rename, or may still be
	// making it. It is not in the journal, because it holds for every save that a server inherits.
	MayBeRenamed bool
	// Copying says that writes have to wait, since the handles are moving to another file. It is not
	// in the journal, because a later server starts the copy again.
	Copying bool

	state      State
	failure    syscall.Errno // in Discarded
	opener     proc.Thread   // a process
	writers    []proc.Thread // the last few processes that wrote
	lastThread proc.Thread   // the last thread that did
	mapped     bool          // pages of a mapping were written, which names no process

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

// New starts a save. temp describes its empty temporary file, and old the file to replace, if any.
func New(tempName, noteKey string, opener proc.Thread, temp, old origin.Attr) *Save {
	return &Save{
		TempName: tempName, NoteKey: noteKey, opener: opener, began: time.Now().UnixNano(), created: temp.Ctime,
		old: oldFile{exists: old.IsRegular(), ino: old.Ino, size: old.Size, mtime: old.Mtime},
	}
}

// Replaces reports whether the name had a file when the save began.
func (s *Save) Replaces() bool { return s.old.exists }

// HasOlderVersion reports whether the save protects anything. An empty file is no version.
func (s *Save) HasOlderVersion() bool { return s.old.size > 0 }

// Size is the length that this mount has given the file.
func (s *Save) Size() int64 { return s.size }

// State is how the save stands.
func (s *Save) State() State { return s.state }

// Pending reports whether there is a save, and it may yet be published.
func (s *Save) Pending() bool { return s != nil && s.state != Discarded }

// Failure is the error for calls on a discarded save. It is nil for any other, and without a save.
func (s *Save) Failure() error {
	if s == nil || s.state != Discarded {
		return nil
	}
	return s.failure
}

// Opener is the process that began the save.
func (s *Save) Opener() proc.Thread { return s.opener }

// Processes are those that are known to have had the file.
func (s *Save) Processes() []proc.Thread { return append(slices.Clone(s.writers), s.opener) }

// KnowsThread reports whether that thread wrote last, so that its process need not be looked up.
func (s *Save) KnowsThread(thread proc.Thread) bool { return s.lastThread == thread }

// WrittenBy says who made a write. The thread is zero for pages of a mapping, and the process is
// zero if it is known already.
func (s *Save) WrittenBy(thread, process proc.Thread) {
	s.lastThread = thread
	if process != 0 && !slices.Contains(s.writers, process) {
		oldest := max(0, len(s.writers)+1-maxWriters)
		s.writers = append(s.writers[oldest:], process)
	}
	if thread == 0 {
		s.mapped = true
	} else if s.state == Closed {
		s.state = Writing
	}
}

// Wrote is a write of the range from off to end. An empty range is a preallocation up to there.
func (s *Save) Wrote(off, end int64) {
	s.size = max(s.size, end)
	if off <= s.written {
		s.written = max(s.written, end)
	}
}

// Resized is a truncation to that size.
func (s *Save) Resized(size int64) {
	s.size = size
	s.written = min(s.written, size)
}

// Signalled is a signal that the job got at that time.
func (s *Save) Signalled(at time.Time) { s.Interrupted = s.Interrupted || s.began <= at.UnixNano() }

// WriteLost is a write that failed before it reached us. Its writer may close as if all were well.
func (s *Save) WriteLost() { s.state = Torn }

// ClosedByKill is the close of a process that is dying of a signal. A child that only inherited the
// descriptor proves nothing, unless it turns out to have been the last.
func (s *Save) ClosedByKill(process proc.Thread) Verdict {
	if process == s.opener || slices.Contains(s.writers, process) {
		return Discard
	}
	if s.state == Writing {
		s.state = Suspect
	}
	return Wait
}

// ClosedBy is the close of a process's last descriptor and mapping of the file. It publishes if
// that process has made the file: it opened and wrote it, or it wrote it beside another opener.
// Otherwise the save waits for its last holder, as a shell closes a redirect before its child has finished.
func (s *Save) ClosedBy(process proc.Thread, onlyHandle bool) Verdict {
	if s.state != Torn {
		s.state = Closed
	}
	wrote := s.mapped || slices.Contains(s.writers, process)
	if wrote && (process == s.opener || !onlyHandle) {
		return Publish
	}
	return Wait
}

// Released is the end of the last handle.
func (s *Save) Released() Verdict {
	if s.state == Suspect {
		return Discard
	}
	return Publish
}

// MountEnded is the end of the mount. If the kernel has let go of it, a closed save has only lost
// its RELEASE on the way.
func (s *Save) MountEnded(unmounted bool) Verdict {
	if unmounted && s.state == Closed {
		return Publish
	}
	return Discard
}

// Fail moves the save to Discarded.
func (s *Save) Fail(errno syscall.Errno) {
	s.state = Discarded
	s.failure = errno
}

// IsOnlyCopy reports whether the bytes of a save that has failed with that error have to stay. They
// do if the program was told that they are safe, or if the origin has no other version. But a full
// quota is not left full for bytes that nobody was promised.
func (s *Save) IsOnlyCopy(errno syscall.Errno) bool {
	outOfSpace := errno == syscall.EDQUOT || errno == syscall.ENOSPC
	return s.Synced || s.Emptied || !s.HasOlderVersion() && !outOfSpace
}

// Merge says how a save's bytes go together with the file that has its name.
type Merge uint8

const (
	// Replace is for a name that nobody else has written since the save began.
	Replace Merge = iota
	// Overlay writes the save over the start of another writer's file, which gives what the origin would have.
	Overlay
	// Conflict means that the other writer's bytes cannot be told from those that the save's truncation
	// should have removed, or the save's own from its gaps.
	Conflict
)

// OldFileEmptied is the news that another writer of the temporary file has truncated the old one.
func (s *Save) OldFileEmptied() { s.old.size = 0 }

// MergeWith judges the file that has the save's name now, which is zero if there is none. forLock
// says that the program goes on writing under a lock.
func (s *Save) MergeWith(now origin.Attr, forLock bool) Merge {
	sameFile := s.old.exists && now.Ino == s.old.ino
	unchanged := sameFile && now.Size == s.old.size && now.Mtime == s.old.mtime
	olderThanSave := now.Mtime < s.created
	if !now.IsRegular() || unchanged || olderThanSave || s.Emptied {
		return Replace
	}
	coversAll := s.written >= now.Size
	leavesOldBytes := sameFile && s.written < s.old.size
	hasGaps := s.written < s.size
	waitsForItsTurn := forLock && s.size == 0
	if coversAll || !leavesOldBytes && !hasGaps && (sameFile || waitsForItsTurn) {
		return Overlay
	}
	return Conflict
}

// Fields writes or reads the save in the journal.
func (s *Save) Fields(f *journal.Fields) {
	f.Text(&s.TempName)
	f.Text(&s.NoteKey)
	journal.Number(f, &s.state)
	journal.Number(f, &s.failure)
	journal.Number(f, &s.opener)
	journal.List(f, &s.writers, journal.Number)
	journal.Number(f, &s.OldInode)
	journal.Number(f, &s.old.ino)
	for _, flag := range [...]*bool{&s.OldWasRead, &s.Synced, &s.Interrupted, &s.BackedUp, &s.Emptied, &s.mapped, &s.old.exists} {
		f.Flag(flag)
	}
	for _, number := range [...]*int64{&s.size, &s.written, &s.began, &s.created, &s.old.size, &s.old.mtime} {
		journal.Number(f, number)
	}
}
