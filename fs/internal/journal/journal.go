// Package journal is a list of records in shared memory, from which one server learns
// what the one before it knew. The records between two commits are all there or all absent,
// whenever their writer dies.
//
// The memory is a header and a ring of windows. A record is its length and its bytes, padded to
// four; a zero length ends the window, and a commit stores the length of its first record.
// Windows that a snapshot has replaced are holes, so the ring's size costs nothing. It is as large
// as `ulimit -f` allows, which applies to shared memory too.
//
// A snapshot is taken in parts as the journal grows, and the windows before the oldest part are freed.
// So the memory never holds two whole snapshots, and stays within about one and a half.
package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

const (
	// MaxRecord is the largest record, in bytes.
	MaxRecord = 64 << 10
	window    = 1 << 20 // The header has the first to itself.
	maxRing   = 1 << 20
)

var (
	// ErrDamaged means that the memory does not hold a journal.
	ErrDamaged = errors.New("the mount's journal is damaged")
	errFull    = errors.New("it does not fit within the limit on a file's size. Raise `ulimit -f`")
)

// header is the start of the memory.
type header struct {
	First      int64 // the first window that counts
	Next       int64 // the window after the present one
	Ring       int64 // how many windows the ring has
	Incomplete bool  // a record has been lost
}

// Journal is not safe for concurrent use.
type Journal struct {
	closing    sync.Mutex // keeps fd open while windows are freed
	fd         int
	header     header
	freed      atomic.Int64 // the windows before this one are holes, and may be used again
	mapped     []byte       // the present window
	at         int
	pending    struct{ at, size int } // the first record since the last commit
	compaction compaction
}

// Open takes over fd, and gives each record to found, oldest first. found must not keep it.
func Open(fd int, found func(record []byte) error) (*Journal, error) {
	j := &Journal{fd: fd}
	if err := j.load(found); err != nil {
		j.Close()
		return nil, err
	}
	j.compaction = newCompaction(j.header.First)
	return j, nil
}

func (j *Journal) load(found func(record []byte) error) error {
	buf := make([]byte, window)
	var st unix.Stat_t
	n, err := unix.Pread(j.fd, buf[:binary.Size(j.header)], 0)
	if err := errors.Join(err, unix.Fstat(j.fd, &st)); err != nil {
		return err
	}
	if n == 0 {
		return j.create()
	}
	h := &j.header
	if _, err := binary.Decode(buf, binary.NativeEndian, h); err != nil {
		return err
	}
	if h.First < 1 || h.First > h.Next || h.Ring < 1 || h.Ring > maxRing || h.Next-h.First > min(h.Ring, st.Size/window) {
		return ErrDamaged
	}
	j.punch(max(1, h.Next-h.Ring), h.First) // The last server may have died before it did.
	for number := h.First; number < h.Next; number++ {
		if _, err := unix.Pread(j.fd, buf, h.offsetOf(number)); err != nil {
			return err
		}
		if err := parse(buf, found); err != nil {
			return err
		}
	}
	return nil
}

func (j *Journal) create() error {
	j.header = header{First: 1, Next: 1, Ring: min(maxRing, descriptor.MaxFileSize()/window-1)}
	j.freed.Store(1)
	if j.header.Ring < 1 { // Nothing can be recorded, so the memory stays empty for every server.
		j.header.Incomplete = true
		return nil
	}
	return j.writeHeader()
}

func (h *header) offsetOf(number int64) int64 { return (1 + (number-1)%h.Ring) * window }

func parse(buf []byte, found func(record []byte) error) error {
	for len(buf) >= 4 {
		size := int(binary.NativeEndian.Uint32(buf))
		if size == 0 {
			break
		}
		if size > MaxRecord || padded(size) > len(buf) {
			return ErrDamaged
		}
		if err := found(buf[4 : 4+size]); err != nil {
			return err
		}
		buf = buf[padded(size):]
	}
	return nil
}

func padded(size int) int { return 4 + (size+3)&^3 }

func (j *Journal) writeHeader() error {
	encoded, err := binary.Append(nil, binary.NativeEndian, j.header)
	if err == nil {
		_, err = unix.Pwrite(j.fd, encoded, 0)
	}
	return err
}

// Incomplete reports whether a record has been lost, by this server or an earlier one.
func (j *Journal) Incomplete() bool { return j.header.Incomplete }

// Append adds a record that is not empty. After Close it does nothing.
func (j *Journal) Append(record []byte) error {
	if j.fd < 0 {
		return nil
	}
	if len(record) > MaxRecord {
		return fmt.Errorf("a journal record of %d bytes is over the limit of %d", len(record), MaxRecord)
	}
	left := len(j.mapped) - j.at
	startsStep := j.pending.size == 0
	if left < padded(len(record)) || startsStep && left < MaxRecord {
		if err := j.advance(); err != nil {
			j.markIncomplete()
			return err
		}
	}
	copy(j.mapped[j.at+4:], record)
	if j.pending.size == 0 {
		j.pending.at = j.at
		j.pending.size = len(record)
	} else {
		binary.NativeEndian.PutUint32(j.mapped[j.at:], uint32(len(record)))
	}
	j.at += padded(len(record))
	return nil
}

func (j *Journal) markIncomplete() {
	if !j.header.Incomplete {
		j.header.Incomplete = true
		_ = j.writeHeader()
	}
}

// Commit makes the appended records count. More than MaxRecord bytes of them may count earlier.
func (j *Journal) Commit() {
	if j != nil && j.pending.size != 0 {
		(*atomic.Uint32)(unsafe.Pointer(&j.mapped[j.pending.at])).Store(uint32(j.pending.size))
		j.pending.size = 0
	}
}

func (j *Journal) advance() (err error) {
	j.unmap()
	h := &j.header
	if h.Next-j.freed.Load() >= h.Ring {
		return errFull
	}
	offset := h.offsetOf(h.Next)
	if h.Next <= h.Ring {
		if err := unix.Ftruncate(j.fd, offset+window); err != nil {
			return err
		}
	}
	j.mapped, err = unix.Mmap(j.fd, offset, window, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	h.Next++
	return j.writeHeader()
}

// punch makes holes of the windows before to. It may run beside the journal's other methods.
func (j *Journal) punch(from, to int64) {
	const mode = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	j.closing.Lock()
	defer j.closing.Unlock()
	for number := from; number < to; number++ {
		if unix.Fallocate(j.fd, mode, j.header.offsetOf(number), window) != nil {
			to = number // Its old records would be read again, so the ring ends here for now.
		}
	}
	j.freed.Store(to)
}

func (j *Journal) unmap() {
	j.Commit()
	if j.mapped != nil {
		_ = unix.Munmap(j.mapped)
	}
	j.mapped = nil
	j.at = 0
}

// Close lets go of the memory.
func (j *Journal) Close() {
	j.unmap()
	j.closing.Lock()
	defer j.closing.Unlock()
	if j.fd >= 0 {
		_ = unix.Close(j.fd)
		j.fd = -1
	}
}
