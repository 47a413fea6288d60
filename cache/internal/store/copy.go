package store

import (
	"hash/crc32"
	"iter"
	"maps"
	"math/bits"
	"slices"
	"strings"
)

const (
	// ChunkSize is the unit in which files are fetched, charged and checked.
	ChunkSize = 1 << 20
	// PassthroughSize is the least size of a copy that the kernel may read directly, unchecked.
	PassthroughSize = 4 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is the CRC-32C of a chunk or a record.
func Checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// SplitPath splits a path after its last slash.
func SplitPath(path string) (dir, name string) {
	at := strings.LastIndexByte(path, '/') + 1
	return path[:at], path[at:]
}

// Version tells one content of a path from another. Times are in nanoseconds.
type Version struct {
	Inode        uint64
	Size         int64
	Mtime, Ctime int64
}

// Chunks is the number of chunks that the version has.
func (v Version) Chunks() int64 { return (v.Size + ChunkSize - 1) / ChunkSize }

// ChunkLength is ChunkSize for all chunks but the last.
func (v Version) ChunkLength(chunk int64) int64 { return min(ChunkSize, v.Size-chunk*ChunkSize) }

// Copy says which chunks of a version one cache file holds, and what their checksums are. There
// is one for every cached file, so the first chunk needs no memory beyond the struct.
type Copy struct {
	ID      uint64 // names the file, and is the time of its making in microseconds
	Version Version
	// UnsummedCtime is the file's ctime when format 1 last wrote it, which is all that protects an
	// unsummed copy. It is 0 in any other.
	UnsummedCtime int64

	later    *laterChunks
	firstSum uint32
	hasFirst bool
	whole    bool
	unsummed bool
}

// laterChunks is the chunks after the first.
type laterChunks struct {
	// Of a partial copy only the groups in use are stored, as a file can be terabytes long.
	groups map[int64]*group
	count  int64
	// A whole copy has these instead.
	sums []uint32
}

// SmallCopy is a whole copy of a version that has one chunk.
func SmallCopy(id uint64, version Version, sum uint32) Copy {
	return Copy{ID: id, Version: version, firstSum: sum, hasFirst: true, whole: true}
}

// IsSmall reports whether [SmallCopy] can make the copy again. Most of a large dataset's are.
func (c Copy) IsSmall() bool { return c.whole && !c.unsummed && c.Version.Size <= ChunkSize }

const groupSize = 64

type group struct {
	present uint64
	sums    [groupSize]uint32
}

// Whole reports whether every chunk is present.
func (c Copy) Whole() bool { return c.whole }

// Unsummed reports whether format 1 wrote the copy, and its checksums are still to be computed.
func (c Copy) Unsummed() bool { return c.unsummed }

// Has reports whether a chunk is present.
func (c Copy) Has(chunk int64) bool {
	switch {
	case c.whole:
		return true
	case chunk == 0:
		return c.hasFirst
	case c.later == nil:
		return false
	}
	g := c.later.groups[chunk/groupSize]
	return g != nil && g.present&(1<<(chunk%groupSize)) != 0
}

// Sum is the checksum of a chunk that is present. It is 0 throughout an unsummed copy.
func (c Copy) Sum(chunk int64) uint32 {
	switch {
	case c.unsummed:
		return 0
	case chunk == 0:
		return c.firstSum
	case c.whole:
		return c.later.sums[chunk-1]
	}
	return c.later.groups[chunk/groupSize].sums[chunk%groupSize]
}

// Add makes a chunk of the version present, unless it is already.
func (c *Copy) Add(chunk int64, sum uint32) {
	if c.Has(chunk) {
		return
	}
	if chunk == 0 {
		c.hasFirst = true
		c.firstSum = sum
	} else {
		c.addLater(chunk, sum)
	}
	if c.count() == c.Version.Chunks() {
		c.makeWhole(c.Sum)
	}
}

// makeWhole takes the checksum of every chunk from sum.
func (c *Copy) makeWhole(sum func(chunk int64) uint32) {
	sums := make([]uint32, c.Version.Chunks()-1)
	for i := range sums {
		sums[i] = sum(int64(i) + 1)
	}
	c.firstSum, c.hasFirst, c.whole = sum(0), true, true
	if len(sums) > 0 {
		c.later = &laterChunks{sums: sums}
	}
}

func (c *Copy) addLater(chunk int64, sum uint32) {
	if c.later == nil {
		c.later = &laterChunks{groups: map[int64]*group{}}
	}
	g := c.later.groups[chunk/groupSize]
	if g == nil {
		g = &group{}
		c.later.groups[chunk/groupSize] = g
	}
	g.present |= 1 << (chunk % groupSize)
	g.sums[chunk%groupSize] = sum
	c.later.count++
}

// Merge adds what another description of the same file knows, and takes over its memory.
func (c *Copy) Merge(other Copy) {
	switch {
	case c.unsummed || c.count() == 0:
		*c = other
	case !other.unsummed && !c.whole:
		for chunk := range other.Chunks() {
			c.Add(chunk, other.Sum(chunk))
		}
	}
}

func (c Copy) count() int64 {
	if c.whole {
		return c.Version.Chunks()
	}
	count := int64(0)
	if c.hasFirst {
		count++
	}
	if c.later != nil {
		count += c.later.count
	}
	return count
}

// Bytes is how much of the version is present.
func (c Copy) Bytes() int64 {
	if c.whole {
		return c.Version.Size
	}
	bytes := c.count() * ChunkSize
	last := c.Version.Chunks() - 1
	if bytes > 0 && c.Has(last) {
		bytes -= ChunkSize - c.Version.ChunkLength(last)
	}
	return bytes
}

// Chunks yields the chunks that are present, in order.
func (c Copy) Chunks() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for index, word := range c.words() {
			for ; word != 0; word &= word - 1 {
				if !yield(index*groupSize + int64(bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}

// words yields the bitmap of the present chunks in order, without the words that are zero.
func (c Copy) words() iter.Seq2[int64, uint64] {
	if c.whole {
		return fullWords(c.Version.Chunks())
	}
	words := map[int64]uint64{}
	if c.later != nil {
		for index, g := range c.later.groups {
			words[index] = g.present
		}
	}
	if c.hasFirst {
		words[0] |= 1
	}
	return func(yield func(int64, uint64) bool) {
		for _, index := range slices.Sorted(maps.Keys(words)) {
			if !yield(index, words[index]) {
				return
			}
		}
	}
}

func fullWords(chunks int64) iter.Seq2[int64, uint64] {
	return func(yield func(int64, uint64) bool) {
		for index := int64(0); index*groupSize < chunks; index++ {
			inWord := min(groupSize, chunks-index*groupSize)
			if !yield(index, ^uint64(0)>>(groupSize-inWord)) {
				return
			}
		}
	}
}
