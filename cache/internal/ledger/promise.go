package ledger

import (
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/wire"
)

const (
	// leastFiles is what even the smallest scratch is promised.
	leastFiles = 16
	// smallFile is the least average size of file that a scratch is ever given inodes for.
	smallFile = 256
	// smallShare is the part of the disk's inodes that a small scratch may get.
	smallShare = 64

	// headroomShare is the part of a small disk that is kept free for elastic scratches.
	headroomShare = 8
	// These bound that on a large one. They last the fastest writer for some tenths of a second.
	mostHeadroomBytes = 1 << 30
	mostHeadroomFiles = 32 << 10
)

// FileLimit is the most inodes that a scratch gets. That is the same share of the disk's inodes as
// it has of the blocks, and somewhat more if it is small.
func FileLimit(bytes int64, fs *unix.Statfs_t) int64 {
	disk := spaceOf(fs, Size{})
	if disk.total.Files == 0 {
		return max(leastFiles, bytes/smallFile)
	}
	share := int64(float64(disk.total.Files) * float64(bytes) / float64(max(1, disk.total.Bytes)))
	return max(leastFiles, share, min(bytes/smallFile, disk.total.Files/smallShare))
}

// Headroom is what the cache leaves free while any scratch is elastic, for jobs to write into while it evicts.
func Headroom(fs *unix.Statfs_t) (bytes, files int64) {
	return min(int64(fs.Blocks)*fs.Frsize/headroomShare, mostHeadroomBytes), int64(min(fs.Files/headroomShare, mostHeadroomFiles))
}

// promise makes room for a scratch, whose client then allocates the ballast and reports the promise.
// It evicts nothing unless that frees enough. It takes the lock itself.
func (s *session) promise(asked wire.Promise, outranks bool) wire.Reply {
	l := s.ledger
	reply, mustWait := s.tryPromise(asked, outranks)
	for mustWait && !l.isClosing() {
		l.awaitEmbargo()
		reply, mustWait = s.tryPromise(asked, outranks)
	}
	return reply
}

func (s *session) tryPromise(asked wire.Promise, outranks bool) (reply wire.Reply, mustWait bool) {
	l := s.ledger
	l.closeDeadAccounts()
	l.evictor.takeTurn(room{})
	defer l.evictor.endTurn()
	l.evictor.readTrees()
	disk, err := l.look()
	if err != nil {
		return wire.Reply{Failure: err.Error()}, false
	}

	l.lock()
	reply.Promised = l.accounts.scratchBytes
	var want room
	shortLocked := func(disk space) room {
		disk.headroom = room{} // It is promised to nobody, so a scratch may have it.
		return l.diskShortfallLocked(want, disk)
	}
	// On a disk that is short of inodes, half of what could be freed is left for the next scratch.
	spare := l.table.budget.files + l.forest.idle.Files - shortLocked(disk).Files
	if outranks {
		spare += l.others.held.Files
	}
	want = room{Bytes: asked.Lacking, Files: max(leastFiles, min(asked.FileLimit, spare/2))}
	short := shortLocked(disk)
	mustWait = l.embargo.unallocated() > 0 || !short.None() && l.embargo.inForce()
	if !short.None() && !mustWait {
		short = l.afterEvictingAllLocked(short, outranks)
		l.evictor.earmarked = want
	}
	l.unlock()
	if mustWait {
		return wire.Reply{Failure: ErrClosed.Error()}, true
	}
	if outranks && (short.None() || l.options.Siblings.CouldFree(short)) {
		short = l.evictor.overrule(shortLocked)
	} else if short.None() {
		short = l.evictor.cover(disk, shortLocked)
	}
	switch {
	case short.Bytes > 0:
		reply.Lacking = short.Bytes
	case short.Files > 0:
		reply.Failure = "that disk has no inodes left"
	default:
		reply.FileLimit = want.Files
		l.lock()
		defer l.unlock()
		l.accounts.setPromise(s.account, wire.Promise{Number: asked.Number, Bytes: asked.Bytes, FileLimit: want.Files})
		l.embargo.allocation = &allocation{s.account, asked.Number, want.Bytes, time.Now()}
	}
	return reply, false
}

// afterEvictingAllLocked is what would be left of a shortfall if every idle entry and tree went.
func (l *Ledger) afterEvictingAllLocked(short room, pinsToo bool) room {
	short = short.Minus(l.forest.idle)
	for e := range l.underLocked("/") {
		if short.None() {
			break
		}
		if e.idle() || pinsToo && e.holds == 0 && !e.leaving {
			short = short.Minus(l.table.yield(e))
		}
	}
	return short
}

// keepPromiseLocked takes a client's word on its scratch.
func (l *Ledger) keepPromiseLocked(a *account, promise wire.Promise) {
	l.accounts.setPromise(a, promise)
	pending := l.embargo.allocation
	if pending != nil && pending.account == a && pending.number == promise.Number {
		// A look at the disk from before the allocation must not be taken for room that is still free.
		l.table.budget.written.Bytes += pending.bytes
		l.embargo.allocation = nil
		l.embargo.notify()
	}
}
