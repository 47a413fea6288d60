// Package atomicsave decides what becomes of an all-or-nothing write. It makes no system call:
// events go in, and verdicts come out for the file system to carry out.
//
// A save starts when a file with an --atomic name is opened with O_TRUNC. Its bytes go to a
// temporary file, which is either published by a rename or discarded. FUSE does not say which
// close is the last, so the save follows which processes write it and how they close it.
package atomicsave

import (
	"slices"
	"syscall"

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
	// Discarded means that the temporary file is gone, and every further call fails.
	Discarded
)

// Verdict is what to do with a save after an event.
type Verdict uint8

const (
	// Wait leaves the save as it is.
	Wait Verdict = iota
	// Publish syncs the temporary file and renames it into place.
	Publish
	// Discard removes the temporary file, so that the old file stays.
	Discard
)

// maxWriters is how many of the processes that wrote are remembered.
const maxWriters = 64

// Save is one all-or-nothing write. It is not safe for concurrent use.
type Save struct {
	TempName string
	Replaces bool   // there is an old file
	OldInode uint64 // what the kernel goes on showing until it is asked for the attributes
	// Interrupted says that the job got a signal while the save was open.
	Interrupted bool
	// BackedUp says that the old file has its second name already.
	BackedUp bool
	// MayBeRenamed says that an earlier try to publish may have made the rename, or may still be
	// making it. It is not in the journal, because it holds for every save that a server inherits.
	MayBeRenamed bool

	state      State
	failure    syscall.Errno // in Discarded
	opener     proc.Thread   // a process
	writers    []proc.Thread // the last few processes that wrote
	lastThread proc.Thread   // the last thread that did
	mapped     bool          // pages of a mapping were written, which names no process
	coverage   coverage
	start      start
}

// start is how the origin looked when a save began. It shows later whether another save overlapped.
type start struct {
	known    bool
	time     int64 // on the origin's clock
	oldInode uint64
	oldMtime int64
}

// New starts a save. temp describes its new temporary file, and old the file to replace, if any.
func New(tempName string, opener proc.Thread, temp, old origin.Attr) *Save {
	return &Save{
		TempName: tempName, Replaces: old.IsRegular(), opener: opener,
		start: start{known: true, time: temp.Ctime, oldInode: old.Ino, oldMtime: old.Mtime},
	}
}

// Failed is what stands for a new file that was removed because a write to it failed.
func Failed(errno syscall.Errno) *Save { return &Save{state: Discarded, failure: errno} }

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

// KnowsThread reports whether that thread wrote last, so that its process need not be looked up.
func (s *Save) KnowsThread(thread proc.Thread) bool { return s.lastThread == thread }

// Wrote is a write of the range from off to end. The thread is zero for pages of a mapping, and
// the process is zero if it is known already.
func (s *Save) Wrote(thread, process proc.Thread, off, end int64) {
	s.coverage.add(off, end)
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

// Resized is a truncation to that size.
func (s *Save) Resized(size int64) { s.coverage.resize(size) }

// Allocated is a preallocation that makes the file at least that long.
func (s *Save) Allocated(end int64) { s.coverage.size = max(s.coverage.size, end) }

// Moved is a rename to another --atomic name, which may have a file.
func (s *Save) Moved(ontoFile bool) {
	s.Replaces = s.Replaces || ontoFile
	s.start.known = false
}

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

// ClosedBy is the close of a process's last descriptor and mapping of the file. Only the opener's
// close can publish, and only if it wrote: a shell closes a redirect before its child has finished.
func (s *Save) ClosedBy(process proc.Thread, onlyHandle bool) Verdict {
	if s.state != Torn {
		s.state = Closed
	}
	wrote := s.mapped || slices.Contains(s.writers, process)
	if process == s.opener && wrote && onlyHandle {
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

// MayBeOnePart reports whether the file has ranges that nobody wrote, as it would if ranks on
// several nodes were each writing a part of it. It must then not be published beside a rival.
func (s *Save) MayBeOnePart() bool { return s.start.known && s.coverage.hasGaps() }

// WasOvertaken reports whether the name, which now has that file or none, was saved to meanwhile.
func (s *Save) WasOvertaken(now origin.Attr) bool {
	return now.Ino != s.start.oldInode || now.Mtime != s.start.oldMtime
}

// Overlaps reports whether another mount's temporary file has had a writer since this save began.
func (s *Save) Overlaps(rival origin.Attr) bool {
	return rival.Ctime >= s.start.time-int64(3*Heartbeat)
}

// Fields writes or reads the save in the journal. Releases take over each other's mounts, so the
// state is kept as the flags that the first release had.
func (s *Save) Fields(f *journal.Fields) {
	closed, suspect, torn := s.state == Closed, s.state == Suspect, s.state == Torn
	var unused bool
	f.Text(&s.TempName)
	for _, flag := range [...]*bool{&s.Replaces, &unused, &closed, &suspect} {
		f.Flag(flag)
	}
	journal.Number(f, &s.OldInode)
	journal.Number(f, &s.failure)
	journal.Number(f, &s.opener)
	journal.List(f, &s.writers, journal.Number)
	for _, flag := range [...]*bool{&torn, &s.mapped, &s.Interrupted, &s.BackedUp, &s.start.known} {
		f.Flag(flag)
	}
	journal.Number(f, &s.start.oldInode)
	for _, number := range [...]*int64{&s.start.time, &s.start.oldMtime, &s.coverage.prefix, &s.coverage.size} {
		journal.Number(f, number)
	}
	switch {
	case s.failure != 0:
		s.state = Discarded
	case torn:
		s.state = Torn
	case suspect:
		s.state = Suspect
	case closed:
		s.state = Closed
	}
}
