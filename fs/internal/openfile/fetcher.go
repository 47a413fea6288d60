package openfile

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/served"
	"stagefs/internal/origin"
)

// Peers are the other nodes that may have a file's bytes. Paths are absolute.
type Peers interface {
	// Data gives a range of a version, which is valid until free is called. If it is not ok, the origin has to be asked.
	Data(path string, version cache.Version, off int64, size int) (data []byte, free func(), ok bool)
	// Own reports whether one of them owns the chunk at that offset.
	Own(path string, off int64) bool
	// Position and Window are those of a [cache.SharedSource].
	Position() float64
	Window() int
}

// fetcher reads one version from a peer or the origin, for the cache.
type fetcher struct {
	table *Table
	file  *file // nil if no program has it open
	path  string
	from  *origin.File
	as    *origin.Identity
	want  cache.Version
}

// Source gives the cache a version of the file at an absolute path, which no program need have open.
func (t *Table) Source(path string, version cache.Version, from *origin.File, as *origin.Identity) cache.Source {
	return fetcher{table: t, path: path, from: from, as: as, want: version}
}

// OriginSource is a Source that asks no peer.
func (t *Table) OriginSource(path string, version cache.Version, from *origin.File) cache.Source {
	return originOnly{fetcher{table: t, path: path, from: from, want: version}}
}

type originOnly struct{ fetcher fetcher }

func (o originOnly) Read(off int64, size int, giveUp func() error) ([]byte, func(), error) {
	return o.fetcher.readOrigin(off, size, giveUp)
}

// newerVersion is what a fetcher finds instead of its version.
type newerVersion struct {
	attr  origin.Attr
	start inode.Instant
}

func (newerVersion) Error() string { return "the file has changed on the origin" }

// Unwrap gives what a prefetch reports of a file that is being written.
func (newerVersion) Unwrap() error { return syscall.EBUSY }

// FoundNewerVersion reports whether a source has failed because its file has changed.
func FoundNewerVersion(err error) bool {
	_, found := errors.AsType[newerVersion](err)
	return found
}

func (f fetcher) KeptElsewhere(off int64) bool { return f.table.peers.Own(f.path, off) }

func (f fetcher) Position() float64 { return f.table.peers.Position() }

func (f fetcher) Window() int { return f.table.peers.Window() }

func (f fetcher) Read(off int64, size int, giveUp func() error) ([]byte, func(), error) {
	if data, free, ok := f.table.peers.Data(f.path, f.want, off, size); ok {
		f.sample(off, data)
		return data, free, nil
	}
	return f.readOrigin(off, size, giveUp)
}

func (f fetcher) readOrigin(off int64, size int, giveUp func() error) ([]byte, func(), error) {
	c := origin.Caller{As: f.as}
	if giveUp != nil {
		c.Dying = func() bool { return errors.Is(giveUp(), syscall.EINTR) }
	}
	// The parts of a file may be fetched hours apart, so the server is asked about each.
	check := origin.AtServer
	if int64(size) == f.want.Size {
		check = origin.AsKnown
	}
	start, began := f.table.nodes.Now(), time.Now()
	data, err := f.from.Read(c, off, size, check)
	if err != nil {
		return nil, nil, err
	}
	switch {
	case inode.VersionOf(data.After) != f.want:
		err = newerVersion{data.After, start}
	case len(data.Bytes) < size:
		err = fmt.Errorf("the origin gave %d of the %d bytes at offset %d: %w", len(data.Bytes), size, off, io.ErrUnexpectedEOF)
	default:
		f.table.settling.Fetched(f.path, f.as, f.want, began, off, data.Bytes)
		f.sample(off, data.Bytes)
		return data.Bytes, data.Free, nil
	}
	data.Free()
	return nil, nil, err
}

func (f fetcher) sample(off int64, data []byte) {
	if f.file == nil {
		return
	}
	n, sample := f.file.node, served.SampleOf(off, data)
	f.table.lock.Do(func() {
		if n.Is(inode.Open) && n.Version() == f.want {
			f.table.servedOf(n).Sample(sample)
		}
	})
}
