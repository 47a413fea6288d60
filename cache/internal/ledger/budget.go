package ledger

import (
	"math"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
	"stagefs/internal/treedir"
)

const (
	// indexGrowth is what the index and the directories may gain between two measurements,
	// beyond what their entries have paid for.
	indexGrowth = 64 << 10
	// extentCost pays for a chunk's checksum, and its share of the file system's map of the file.
	extentCost = 64
	// inlineExtents is how many extents an ext4 inode holds. A file with more needs a block for them.
	inlineExtents = 4

	// A little stays free even with --min-free 0. The index grows after the fills that it records,
	// and a job has to make its directories before it can ask for room.
	leastFreeBytes = 64 << 20
	leastFreeShare = 256 // of a smaller disk
	leastFreeFiles = 16
)

// Size is a number of bytes or a share of the disk.
type Size struct {
	Bytes   int64
	Percent float64
}

// Of is the size on a disk of total bytes.
func (s Size) Of(total int64) int64 { return s.Bytes + int64(float64(total)*s.Percent/100) }

// room is an amount of blocks and inodes.
type room = treedir.Size

// space is one look at the disk.
type space struct {
	free     room // beyond --min-free, so it may be negative
	total    room // files is 0 on a disk without a fixed number of inodes
	block    int64
	headroom room // the part of [Headroom] that --min-free does not cover
	written  room // budget.written from just before the look
}

func spaceOf(fs *unix.Statfs_t, minFree Size) space {
	s := space{total: room{Bytes: int64(fs.Blocks) * fs.Frsize, Files: int64(min(fs.Files, math.MaxInt64/2))}, block: min(fs.Bsize, 128<<10)}
	keep := max(minFree.Of(s.total.Bytes), min(s.total.Bytes/leastFreeShare, leastFreeBytes))
	s.free = room{Bytes: int64(fs.Bavail)*fs.Frsize - keep, Files: math.MaxInt64 / 4}
	headBytes, headFiles := Headroom(fs)
	s.headroom.Bytes = max(0, headBytes-keep)
	if s.total.Files > 0 && s.total.Bytes > 0 {
		keepFiles := max(int64(float64(s.total.Files)*float64(keep)/float64(s.total.Bytes)), leastFreeFiles)
		s.free.Files = int64(min(fs.Ffree, math.MaxInt64/2)) - keepFiles
		s.headroom.Files = max(0, headFiles-keepFiles)
	}
	return s
}

// budget is the arithmetic of room. Room is granted only if spent() + reserved then stays within
// the limit, and a copy is charged until its file is gone.
type budget struct {
	limit int64
	block int64 // the disk's unit of allocation

	used     int64 // the charges of all entries
	unlisted int64 // the part of used that is on its way out
	files    int64
	prepaid  int64 // the part of used that is meant for the index and the directories
	measured int64 // what those and the log really take

	reserved room // for fills in progress, which statfs may not show yet
	written  room // by all fills so far; tells what has been written since a look at the disk
}

func (b *budget) spent() int64 { return b.used + max(0, b.measured-b.prepaid) }

func (b *budget) blocks(bytes int64) int64 {
	block := max(b.block, 512)
	return (bytes + block - 1) / block * block
}

// upkeepCost pays for an entry's record, on index pages that are half full, and for its file's name.
func upkeepCost(pathLength int) int64 { return int64(2*pathLength + 232) }

// fileCost is the charge for a copy's file before it has any chunk.
func (b *budget) fileCost(pathLength int, version store.Version) int64 {
	if version.Chunks() > inlineExtents {
		return upkeepCost(pathLength) + b.block
	}
	return upkeepCost(pathLength)
}

// dataCost is the charge for that many bytes of chunks.
func (b *budget) dataCost(bytes int64) int64 {
	return b.blocks(bytes) + (bytes+store.ChunkSize-1)/store.ChunkSize*extentCost
}

// diskShortfall is what must be freed before want can be taken from the disk.
func (b *budget) diskShortfall(want room, disk space) room {
	unseen := b.reserved.Plus(b.written.Minus(disk.written))
	return want.Plus(unseen).Minus(disk.free)
}

// limitShortfall is what must be freed before that many bytes fit the limit.
func (b *budget) limitShortfall(bytes int64) int64 {
	return b.spent() + indexGrowth + b.reserved.Bytes + bytes - b.limit
}
