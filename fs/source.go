package fs

import (
	"errors"
	"io"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/internal/origin"
)

// source reads one version from the origin, for the cache.
type source struct {
	mount *Mount
	file  *origin.File
	as    *origin.Identity
	want  cache.Version
}

// newerVersion is what a source finds instead of its version.
type newerVersion struct {
	attr  origin.Attr
	start instant
}

func (newerVersion) Error() string { return "the file has changed on the origin" }

func (s source) Read(off int64, size int, giveUp func() error) ([]byte, func(), error) {
	c, start := origin.Caller{As: s.as}, s.mount.now()
	if giveUp != nil {
		c.Dying = func() bool { return errors.Is(giveUp(), syscall.EINTR) }
	}
	// Chunks may be fetched hours apart, so each is checked. Reading ahead hides the round trip.
	check := origin.AsKnown
	if giveUp == nil && s.want.Size > cache.ChunkSize {
		check = origin.AtServer
	}
	data, err := s.file.Read(c, off, size, check)
	if err != nil {
		return nil, nil, err
	}
	switch {
	case versionOf(data.After) != s.want:
		err = newerVersion{data.After, start}
	case len(data.Bytes) < size:
		err = io.ErrUnexpectedEOF
	default:
		return data.Bytes, data.Free, nil
	}
	data.Free()
	return nil, nil, err
}

func sourceKey(n *node) string { return "source/" + strconv.FormatUint(n.id, 10) }

func (m *Mount) sourceOf(n *node) *origin.File {
	if n.file.source == nil {
		n.file.source = m.origin.Known(n.attr.Ino, unix.O_RDONLY, m.locator(n))
	}
	return n.file.source
}

// offerSource lets an open node read through the descriptor of a file that was just opened, and closes that.
func (m *Mount) offerSource(n *node, opened origin.Opened) {
	if opened.File == nil {
		return
	}
	if n.file != nil && n.attr.SameFile(opened.Attr) {
		m.sourceOf(n).Borrow(opened.File)
	}
	m.after(opened.File.Close)
}

// sourceFromWriter opens a node's file for its readers now, since its path may soon lead elsewhere.
func (m *Mount) sourceFromWriter(c caller, n *node) {
	var writer *origin.File
	m.locked(func() {
		if f := n.file; f != nil && f.handles > len(f.writers) && !m.sourceOf(n).IsOpen() {
			writer = f.opened()
		}
	})
	if writer == nil {
		return
	}
	if opened, err := m.origin.Open(c.Caller, origin.Target{File: writer}, unix.O_RDONLY, origin.Mode{}); err == nil {
		m.locked(func() { m.offerSource(n, opened) })
	}
}

func (m *Mount) closeSource(n *node) {
	f := n.file
	if f.secured {
		m.after(func() { m.config.Keeper.Drop(sourceKey(n)) })
	}
	if f.source != nil {
		m.after(f.source.Close)
	}
	f.source, f.secured = nil, false
}

// secure keeps an open file readable through what is about to happen to its name or mode.
func (m *Mount) secure(c caller, n *node) {
	var source *origin.File
	m.locked(func() {
		if n != nil && n.file != nil && !n.file.secured && n.file.handles > len(n.file.writers) {
			source, c.As = m.sourceOf(n), n.file.as
		}
	})
	if source == nil || source.Pin(c.Caller, func(fd int) { m.config.Keeper.Hold(sourceKey(n), fd) }) != nil {
		return
	}
	m.locked(func() {
		if n.file != nil && n.file.source == source {
			n.file.secured = true
		} else {
			m.after(func() { m.config.Keeper.Drop(sourceKey(n)) })
		}
	})
}
