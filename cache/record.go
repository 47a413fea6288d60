package cache

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"math"
	"math/bits"
	"slices"
	"unsafe"
)

// maxRecord is the largest index record, in bytes. It holds the chunks of a 64 TiB file.
const maxRecord = 17 << 20

var (
	errBadRecord = errors.New("damaged index record")
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
)

// record is an entry as the index has it. docs/architecture.md gives the layout.
type record struct {
	path    string
	version Version
	ctime   int64
	partial *chunkSet
}

// recordHeader is five 64-bit numbers, the length of the path, and whether the copy is complete.
const recordHeader = 5*8 + 4 + 1

var order = binary.LittleEndian

func (r record) encode() []byte {
	b := make([]byte, 0, recordHeader+len(r.path)+4)
	for _, n := range []int64{int64(r.version.Inode), r.version.Size, r.version.Mtime, r.version.Ctime, r.ctime} {
		b = order.AppendUint64(b, uint64(n))
	}
	b = order.AppendUint32(b, uint32(len(r.path)))
	if r.partial == nil {
		b = append(append(b, 1), r.path...)
	} else {
		b = append(append(b, 0), r.path...)
		for _, index := range slices.Sorted(maps.Keys(r.partial.words)) {
			b = order.AppendUint64(order.AppendUint64(b, uint64(index)), r.partial.words[index])
		}
	}
	return order.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// decodeRecord gives a path that shares b's memory, as a million copies would slow the start.
func decodeRecord(b []byte) (r record, err error) {
	if len(b) < recordHeader+4 || len(b) > maxRecord {
		return r, errBadRecord
	}
	b, sum := b[:len(b)-4], order.Uint32(b[len(b)-4:])
	number := func(i int) int64 { return int64(order.Uint64(b[8*i:])) }
	r.version, r.ctime = Version{uint64(number(0)), number(1), number(2), number(3)}, number(4)
	pathLength, complete, rest := int64(order.Uint32(b[40:])), b[44], b[recordHeader:]
	if sum != crc32.Checksum(b, castagnoli) || pathLength == 0 || pathLength > int64(len(rest)) || rest[0] != '/' ||
		r.version.Size <= 0 || r.version.Size > math.MaxInt64-ChunkSize {
		return r, errBadRecord
	}
	r.path, rest = unsafe.String(&rest[0], pathLength), rest[pathLength:]
	if complete == 1 && len(rest) == 0 {
		return r, nil
	}
	r.partial = &chunkSet{}
	chunks := uint64(r.version.Size+ChunkSize-1) / ChunkSize
	for ; len(rest) >= 16; rest = rest[16:] {
		index, word := order.Uint64(rest), order.Uint64(rest[8:])
		if index > chunks/64 || index*64+uint64(bits.Len64(word)) > chunks {
			return r, errBadRecord
		}
		r.partial.addWord(int64(index), word)
	}
	if complete != 0 || len(rest) != 0 || r.partial.count == 0 || uint64(r.partial.count) == chunks {
		return r, errBadRecord
	}
	return r, nil
}
