package openfile

import "stagefs/fs/internal/inode"

// state says where an open file's bytes come from, and what a change made elsewhere does to its readers.
type state uint8

const (
	// young is read from the origin, because it has not rested for long enough to be cached, is
	// empty, or is a scratch's. Every file starts here.
	young state = iota
	// cached is read from the copy of one version. Its readers move on to another only if that has
	// all the bytes that they were given.
	cached
	// edited was cached when it got a change that its readers could not follow. They keep their
	// version, as far as that is cached, until one of them reads the file again.
	edited
	// live has changed elsewhere while it was young. It is read from the origin and watched, and its
	// readers follow every change until it is closed.
	live
	// rested is a live file that has since rested. It is read from a copy, and still follows every change.
	rested
	// written has been written by one of its present writers, and is read from the origin.
	written
	// contended is written both here and elsewhere. It is live once its writers have gone.
	contended
	// saving is written under a temporary name, which no reader elsewhere knows.
	saving
	// discarded has had its save given up. Every further write or sync gets that save's error.
	discarded
	// choosing has a first handle that is finding out whether the kernel takes its copy. Other opens wait.
	choosing
	// passthrough is read by the kernel straight from its copy. The kernel refuses an inode that is
	// open both ways, so this holds for all its handles until the last is closed.
	passthrough
	// outdated is a passthrough whose copy is no longer this version's, or not sound. New readers
	// need another node.
	outdated
	// closed has lost its last handle. Only a call that began before that can still see it.
	closed
)

// transitions are the moves that one event makes. A state that is not listed stays as it is.
type transitions map[state]state

var (
	// The cache has been asked for the file's copy.
	onCopyOpened = transitions{young: cached, live: rested}
	// The file has another version, or will have once the origin is asked.
	onChanged = transitions{cached: young, edited: young, rested: live, passthrough: outdated}
	// The same, for a change made elsewhere to a file that has not rested.
	onChangedAgain = transitions{young: live, written: contended, cached: young, edited: young, rested: live, passthrough: outdated}
	// A writer has changed it, after onChanged.
	onWritten = transitions{young: written, live: contended}
	// Its last writer has been closed.
	onWritersGone = transitions{written: young, contended: live}
	// The copy that the kernel reads has been evicted or found damaged.
	onBackingLost = transitions{passthrough: outdated}
)

// isWritten reports whether the file has changes of its present writers, which no copy may hide.
func (s state) isWritten() bool { return s == written || s == contended || s.isSave() }

// isSave reports whether the file is one that nobody else can write.
func (s state) isSave() bool { return s == saving || s == discarded }

// isLive reports whether the file's readers follow every change.
func (s state) isLive() bool { return s == live || s == rested || s == contended }

// keepsVersion reports whether the file's readers have been promised one version.
func (s state) keepsVersion() bool { return s == cached || s == edited }

// isSnapshot reports whether the file's handles read one copy for good, or may be about to.
func (s state) isSnapshot() bool { return s == choosing || s == passthrough || s == outdated }

// hasCopy reports whether the file is read from a copy. A snapshot may have one too.
func (s state) hasCopy() bool { return s.keepsVersion() || s == rested }

// apply makes the move that an event has for a file's state.
func (t *Table) apply(f *file, event transitions) {
	if next, moves := event[f.state]; moves {
		t.enter(f, next)
	}
}

// enter is the one place where a file's state changes. It lets go of what the new state has no use for.
func (t *Table) enter(f *file, next state) {
	f.state = next
	if next != edited {
		f.edit = nil
	}
	if !next.hasCopy() && !next.isSnapshot() {
		t.closeContent(f)
	}
	if next.isLive() {
		t.nodes.Mark(f.node, wasLive)
	} else {
		t.nodes.Unmark(f.node, wasLive)
	}
}

// These are the facts about a file that outlast its handles or this server.
const (
	// stalePages means that the kernel may hold pages that are not this version's.
	stalePages inode.Marks = 1 << iota
	// unsynced means that it was written through the mount, and may not be on the origin's disks.
	unsynced
	// writeFailed means that a write through the mount has failed since it was last empty.
	writeFailed
	// pagesLost means that pages of a mapping could not be written, which nobody was told.
	pagesLost
	// made means that the file was created through the mount.
	made
	// wasLive tells a later server that the file's state is a live one.
	wasLive

	// wasServed means that the kernel may have been given bytes of this version.
	wasServed = inode.Assumed
)

// IsUnsyncedLocked reports whether a file has writes of this mount that may not be on the origin's disks.
func IsUnsyncedLocked(n *inode.Node) bool { return n.HasMark(unsynced) }

// WasMadeLocked reports whether a file was created through the mount.
func WasMadeLocked(n *inode.Node) bool { return n.HasMark(made) }
