// Package journal is a list of records in shared memory, from which one daemon learns
// what the one before it knew. The records between two commits are all there or all absent,
// whenever their writer dies.
//
// The memory is a header and a row of windows. A record is its length and its bytes, padded to
// four; a zero length ends the window, and a commit stores the length of its first record.
package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// MaxRecord is the largest record, in bytes.
	MaxRecord = 64 << 10

	version = 1
	window  = 1 << 20 // The header has the first to itself.
)

// ErrDamaged means that the memory does not hold a journal.
var ErrDamaged = errors.New("the mount's journal is damaged")

// Journal is not safe for concurrent use.
type Journal struct {
	fd      int
	first   int64  // the first window that counts
	next    int64  // the window after the present one
	mapped  []byte // the present window
	at      int
	pending struct{ at, size int } // the first record since the last commit
	compact int64                  // how many windows the last snapshot took
}

// Open takes over fd, and gives each record to found, oldest first. found must not keep it.
func Open(fd int, found func(record []byte) error) (*Journal, error) {
	j := &Journal{fd: fd, first: 1, next: 1}
	if err := j.load(found); err != nil {
		j.Close()
		return nil, err
	}
	return j, nil
}

func (j *Journal) load(found func(record []byte) error) error {
	var header [16]byte
	var st unix.Stat_t
	n, err := unix.Pread(j.fd, header[:], 0)
	if err = errors.Join(err, unix.Fstat(j.fd, &st)); err != nil {
		return err
	}
	if n == 0 {
		return j.writeHeader()
	}
	if theirs := binary.NativeEndian.Uint64(header[:]); theirs != version {
		return fmt.Errorf("the mount's journal has version %d, and this stagefs reads %d", theirs, version)
	}
	j.first, j.next = int64(binary.NativeEndian.Uint64(header[8:])), max(1, st.Size/window)
	if j.first < 1 || j.first > j.next {
		return ErrDamaged
	}
	buf := make([]byte, window)
	for number := j.first; number < j.next; number++ {
		if _, err := unix.Pread(j.fd, buf, number*window); err != nil {
			return err
		}
		if err := parse(buf, found); err != nil {
			return err
		}
	}
	return nil
}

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
	header := binary.NativeEndian.AppendUint64(binary.NativeEndian.AppendUint64(nil, version), uint64(j.first))
	_, err := unix.Pwrite(j.fd, header, 0)
	return err
}

// Append adds a record that is not empty. After Close it does nothing.
func (j *Journal) Append(record []byte) error {
	if j.fd < 0 {
		return nil
	}
	if len(record) > MaxRecord {
		return fmt.Errorf("a journal record of %d bytes is over the limit of %d", len(record), MaxRecord)
	}
	if left := len(j.mapped) - j.at; left < padded(len(record)) || j.pending.size == 0 && left < MaxRecord {
		if err := j.advance(); err != nil {
			return err
		}
	}
	copy(j.mapped[j.at+4:], record)
	if j.pending.size == 0 {
		j.pending.at, j.pending.size = j.at, len(record)
	} else {
		binary.NativeEndian.PutUint32(j.mapped[j.at:], uint32(len(record)))
	}
	j.at += padded(len(record))
	return nil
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
	if err := unix.Ftruncate(j.fd, (j.next+1)*window); err != nil {
		return err
	}
	if j.mapped, err = unix.Mmap(j.fd, j.next*window, window, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err == nil {
		j.next++
	}
	return err
}

func (j *Journal) unmap() {
	if j.Commit(); j.mapped != nil {
		_ = unix.Munmap(j.mapped)
	}
	j.mapped, j.at = nil, 0
}

// Compact, if the journal has grown enough to be worth it, replaces all records by those that
// snapshot appends. A death half-way leaves both, so records must be safe to read twice.
func (j *Journal) Compact(snapshot func() error) error {
	if j.fd < 0 || j.next-j.first < 2*j.compact+4 {
		return nil
	}
	j.unmap()
	old, first := j.first, j.next
	if err := snapshot(); err != nil {
		return err
	}
	j.Commit()
	j.first, j.compact = first, j.next-first
	if err := j.writeHeader(); err != nil {
		return err
	}
	return unix.Fallocate(j.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, old*window, (first-old)*window)
}

// Close lets go of the memory.
func (j *Journal) Close() {
	if j.unmap(); j.fd >= 0 {
		_ = unix.Close(j.fd)
		j.fd = -1
	}
}
