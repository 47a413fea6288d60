package cache

import "errors"

const (
	// indexGrowth is what the index and the directories may gain between two measurements,
	// beyond what their entries have paid for.
	indexGrowth = 64 << 10
	// extentCost pays for a chunk's share of the file system's own map of a large file.
	extentCost = 64
)

var errCrowded = errors.New("others have filled the cache disk up to --min-free")

// ledger is the disk budget. Cache.mu guards it.
//
// Invariant: spent() - unlisted + reserved ≤ limit whenever room is granted, and room that
// comes from a victim is not allocated until the victim's file is gone.
type ledger struct {
	limit    int64
	block    int64 // the disk's unit of allocation
	used     int64 // the charges of all entries that have a file
	unlisted int64 // the part of used that is on its way out
	reserved int64 // for fills in progress
	files    int64

	prepaid  int64 // the part of used that is meant for the index and the directories
	measured int64 // what those and the log really take

	unallocated    int64 // the part of reserved that statfs does not show yet
	unmadeFiles    int64 // the same for inodes
	scratchLacking int64 // promised to scratch, and not on the disk just now
}

func (l *ledger) spent() int64 { return l.used + max(0, l.measured-l.prepaid) }

func (l *ledger) blocks(bytes int64) int64 {
	block := max(l.block, 512)
	return (bytes + block - 1) / block * block
}

// upkeepCost pays for an entry's record, on index pages that are half full, and its name.
func upkeepCost(e *entry) int64 { return int64(2*(len(e.folder.path)+len(e.name)) + 224) }

// fileCost is the charge for an entry's file before it has any chunk.
func (l *ledger) fileCost(e *entry) int64 {
	if e.chunks() > 4 { // More extents than an ext4 inode holds.
		return upkeepCost(e) + l.block
	}
	return upkeepCost(e)
}

func (l *ledger) chunkCost(e *entry, chunk int64) int64 {
	return l.blocks(e.chunkLength(chunk)) + extentCost
}

func (l *ledger) charge(e *entry) int64 {
	present := e.present()
	return l.fileCost(e) + l.blocks(present) + (present+ChunkSize-1)/ChunkSize*extentCost
}

// add books an entry's file and the chunks that it has.
func (l *ledger) add(e *entry) {
	e.onDisk = true
	l.files++
	l.prepaid += upkeepCost(e)
	l.grow(e, l.charge(e))
}

func (l *ledger) grow(e *entry, bytes int64) {
	l.used += bytes
	if e.unlisted {
		l.unlisted += bytes
	}
}

// remove books that an unlisted entry's file is gone.
func (l *ledger) remove(e *entry) {
	l.grow(e, -l.charge(e))
	l.prepaid -= upkeepCost(e)
	l.files--
	e.onDisk = false
}

// need is an amount of room.
type need struct{ bytes, files int64 }

func (n need) met() bool { return n.bytes <= 0 && n.files <= 0 }

// diskShortfall is what must be freed before want can be taken from the disk.
func (l *ledger) diskShortfall(want need, disk space) need {
	return need{want.bytes + l.unallocated + l.scratchLacking - disk.bytes, want.files + l.unmadeFiles - disk.files}
}

// shortfall is what must be freed before want fits both the limit and the disk.
func (l *ledger) shortfall(want need, disk space) need {
	short := l.diskShortfall(want, disk)
	short.bytes = max(short.bytes, l.spent()+indexGrowth+l.reserved+want.bytes-l.limit)
	return short
}
