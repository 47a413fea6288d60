package store

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"time"
	"unsafe"
)

const (
	// maxRecord is the largest record, in bytes. It holds the checksums of a 16 TiB file.
	maxRecord = 69 << 20
	// recordHeader is five 64-bit numbers, the length of the path, and the flags.
	recordHeader = 5*8 + 4 + 1
	sumSize      = 4
)

// A record's flags. Format 1 had only the first, so each record tells its own format.
const (
	flagWhole = 1 << iota
	flagSummed
	flagPinned
	flagDated
	knownFlags = flagWhole | flagSummed | flagPinned | flagDated
)

// ErrBadRecord means that a record is damaged, or describes no possible copy.
var ErrBadRecord = errors.New("damaged index record")

var order = binary.LittleEndian

// Record is a copy as the index stores it and the ledger sends it. doc.go gives the layout.
type Record struct {
	Path   string
	Copy   Copy
	Pinned bool
	// SourceRead is when the origin's file was last read. A record without it has the day of its ID.
	SourceRead Day
}

// Day counts days since 1970, which lasts until 2149.
type Day uint16

// DayOf is the day of a time, in UTC.
func DayOf(t time.Time) Day { return Day(t.Unix() / (24 * 60 * 60)) }

func dayOfID(id uint64) Day { return DayOf(time.UnixMicro(int64(id))) }

// Encode returns the record's bytes. The copy's ID is the record's key, and is not among them.
func (r *Record) Encode() []byte {
	c := &r.Copy
	b := make([]byte, 0, recordHeader+len(r.Path)+2*sumSize)
	for _, number := range [...]int64{int64(c.Version.Inode), c.Version.Size, c.Version.Mtime, c.Version.Ctime, c.UnsummedCtime} {
		b = order.AppendUint64(b, uint64(number))
	}
	b = order.AppendUint32(b, uint32(len(r.Path)))
	b = append(b, r.flags())
	b = append(b, r.Path...)
	if r.flags()&flagDated != 0 {
		b = order.AppendUint16(b, uint16(r.SourceRead))
	}
	if !c.whole {
		for index, word := range c.words() {
			b = order.AppendUint64(b, uint64(index))
			b = order.AppendUint64(b, word)
			b = c.appendSums(b, index, word)
		}
	} else if !c.unsummed {
		for chunk := range c.Version.Chunks() {
			b = order.AppendUint32(b, c.Sum(chunk))
		}
	}
	return order.AppendUint32(b, Checksum(b))
}

func (r *Record) flags() (flags byte) {
	if r.Copy.whole {
		flags |= flagWhole
	}
	if !r.Copy.unsummed {
		flags |= flagSummed
	}
	if r.Pinned {
		flags |= flagPinned
	}
	if r.SourceRead != dayOfID(r.Copy.ID) {
		flags |= flagDated
	}
	return flags
}

func (c *Copy) appendSums(b []byte, index int64, word uint64) []byte {
	for ; word != 0 && !c.unsummed; word &= word - 1 {
		b = order.AppendUint32(b, c.Sum(index*groupSize+int64(bits.TrailingZeros64(word))))
	}
	return b
}

// Decode reads a record of either format. Its path shares b's memory, as a million copies of
// paths would slow the start.
func Decode(id uint64, b []byte) (Record, error) {
	if len(b) < recordHeader+sumSize || len(b) > maxRecord {
		return Record{}, ErrBadRecord
	}
	body := b[:len(b)-sumSize]
	if Checksum(body) != order.Uint32(b[len(body):]) {
		return Record{}, ErrBadRecord
	}
	number := func(i int) int64 { return int64(order.Uint64(body[8*i:])) }
	version := Version{uint64(number(0)), number(1), number(2), number(3)}
	pathLength, flags, rest := int64(order.Uint32(body[40:])), body[44], body[recordHeader:]
	hasPath := pathLength > 0 && pathLength <= int64(len(rest)) && rest[0] == '/'
	possibleSize := version.Size > 0 && version.Size <= math.MaxInt64-ChunkSize
	if !hasPath || !possibleSize || flags&^knownFlags != 0 {
		return Record{}, ErrBadRecord
	}
	r := Record{
		Path:   unsafe.String(&rest[0], pathLength),
		Copy:   Copy{ID: id, Version: version, unsummed: flags&flagSummed == 0},
		Pinned: flags&flagPinned != 0,
	}
	if r.Copy.unsummed {
		r.Copy.UnsummedCtime = number(4)
	}
	rest = rest[pathLength:]
	r.SourceRead = dayOfID(id)
	if flags&flagDated != 0 {
		if len(rest) < 2 {
			return Record{}, ErrBadRecord
		}
		r.SourceRead = Day(order.Uint16(rest))
		rest = rest[2:]
	}
	var sound bool
	if flags&flagWhole != 0 {
		sound = r.Copy.decodeWhole(rest)
	} else {
		sound = r.Copy.decodePartial(rest)
	}
	if !sound {
		return Record{}, ErrBadRecord
	}
	return r, nil
}

func (c *Copy) decodeWhole(b []byte) (sound bool) {
	if c.unsummed {
		c.whole = true
		return len(b) == 0
	}
	if int64(len(b)) != c.Version.Chunks()*sumSize {
		return false
	}
	c.makeWhole(func(chunk int64) uint32 { return order.Uint32(b[chunk*sumSize:]) })
	return true
}

func (c *Copy) decodePartial(b []byte) (sound bool) {
	chunks := uint64(c.Version.Chunks())
	for len(b) >= 16 {
		index, word := order.Uint64(b), order.Uint64(b[8:])
		b = b[16:]
		pastTheEnd := index > chunks/groupSize || index*groupSize+uint64(bits.Len64(word)) > chunks
		lacksSums := !c.unsummed && len(b) < bits.OnesCount64(word)*sumSize
		if pastTheEnd || lacksSums {
			return false
		}
		for ; word != 0; word &= word - 1 {
			sum := uint32(0)
			if !c.unsummed {
				sum = order.Uint32(b)
				b = b[sumSize:]
			}
			c.Add(int64(index*groupSize)+int64(bits.TrailingZeros64(word)), sum)
		}
	}
	return len(b) == 0 && !c.whole
}
