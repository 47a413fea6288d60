package fs

import (
	"cmp"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/internal/origin"
)

func (h handler) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	writes := in.Flags&unix.O_ACCMODE != unix.O_RDONLY || in.Flags&unix.O_TRUNC != 0
	switch {
	case h.frozen:
		return fuse.ENOSYS // From now on the kernel opens files by itself.
	case writes:
		return h.change(&in.InHeader, func(r request) error { return h.openWriter(r, in.Flags, out) })
	}
	return h.serve(&in.InHeader, func(r request) error { return h.openReader(r, in.Flags, out) })
}

// reopened answers a repeated request whose handle an earlier daemon has made.
func (m *Mount) reopened(r request, out *fuse.OpenOut) (h *handle) {
	if r.Repeat {
		m.locked(func() {
			if h = m.handles[r.id]; h != nil {
				m.fillOpen(h, out)
			}
		})
	}
	return h
}

func (m *Mount) openReader(r request, flags uint32, out *fuse.OpenOut) error {
	if m.reopened(r, out) != nil {
		return nil
	}
	n, last := r.node, m.secondTry(r)
	defer m.takeTurn(r.caller, n)()
	start := m.now()
	opened, err := m.validate(r.caller, n)
	if err != nil && !missing(err) {
		return err
	}
	defer m.locked(func() { m.offerSource(n, opened) })
	var nameless bool
	// A rename that is about to replace the file keeps it readable only for handles that it has seen.
	waitErr := m.await(r.impatient(true), func() bool {
		if n.is(claimed) && m.origin.Down() == nil {
			return false
		}
		if err = m.admit(r, opened, err, start, last); err != nil {
			return true
		}
		m.addReader(&handle{id: r.id, node: n, flags: flags, as: r.As}, opened, out)
		opened.File, nameless = nil, n.is(unlinked)
		return true
	})
	if last {
		m.sourceFromWriter(r.caller, n)
	}
	if nameless {
		m.secure(r.caller, n)
	}
	return cmp.Or(waitErr, err)
}

// takeTurn lets one of several readers open a large file first, so that the others find it filling; see validate.
func (m *Mount) takeTurn(c caller, n *node) (done func()) {
	var first, later bool
	m.locked(func() {
		later = n.is(opening)
		if first = !later && n.file == nil && n.attr.Size > cache.ChunkSize && (!m.cacheReady() || !m.hasCopy(n, c.uid)); first {
			n.flags |= opening
		}
	})
	if later {
		_ = m.await(c.impatient(true), func() bool { return !n.is(opening) }) // The open meets the same error.
	}
	if !first {
		return func() {}
	}
	return func() { m.locked(func() { n.flags &^= opening }) }
}

func (m *Mount) addReader(h *handle, opened origin.Opened, out *fuse.OpenOut) {
	m.addHandle(h)
	m.offerSource(h.node, opened)
	m.startReading(h.node)
	m.recordHandle(h)
	m.fillOpen(h, out)
	if h.node.is(stalePages) { // Then the size that the kernel has may be another version's too.
		m.after(func() { m.device.DropAttr(h.node.id) })
	}
}

// admit decides whether a reader may have a node, given how opening its file on the origin went.
func (m *Mount) admit(r request, opened origin.Opened, err error, start instant, last bool) error {
	n := r.node
	fit := err == nil && !n.is(unlinked)
	if opened.File != nil {
		fit = m.learnAtOpen(r.caller, n, opened.Attr, start)
	}
	switch {
	case fit && m.mayJoin(n):
		return nil
	case !last:
		return m.refuse(r)
	case n.file != nil && (n.file.opened() != nil || n.file.content != nil || n.file.backing != 0) && (err == nil || n.reader.admits(r.uid)):
		return nil // The node is no older than this open, which is enough.
	case opened.File == nil || !opened.Attr.IsRegular():
		return syscall.ENOENT
	case n.file == nil || n.file.handles == len(n.file.writers): // It has no reader to mislead.
		if n.flags &^= unlinked; n.file != nil {
			m.closeSource(n)
		}
		m.accept(n, opened.Attr, m.now())
		return nil
	}
	return origin.ErrChanged
}

// validate opens a node's file on the origin, which checks both its version and the caller's
// right. It opens nothing if a whole copy can be trusted, or has to be.
func (m *Mount) validate(c caller, n *node) (opened origin.Opened, err error) {
	<-m.config.Cache.Ready()
	var cached, trusted, filling bool
	var known origin.Attr
	var unnamed *origin.File
	m.locked(func() {
		cached = m.hasCopy(n, c.uid)
		trusted = cached && m.fresh(n) && n.is(named)
		filling = !cached && n.reader.admits(c.uid) && n.is(named) && n.file != nil && n.file.content != nil && n.file.opened() != nil
		if known = n.attr; n.is(unlinked) { // It is opened through /proc.
			unnamed = n.file.opened()
		}
	})
	if trusted {
		return opened, nil
	}
	c = c.impatient(cached)
	if unnamed != nil {
		return m.origin.Open(c.Caller, origin.Target{File: unnamed}, unix.O_RDONLY, origin.Mode{})
	}
	err = m.on(c, n, func(path string) (err error) {
		// On some origins an open would throw away what the fetches in progress have just received.
		if filling && m.origin.StillIs(c.impatient(true).Caller, path, known) {
			return nil
		}
		opened, err = m.origin.Open(c.Caller, origin.Target{Path: path}, unix.O_RDONLY, origin.Mode{})
		return err
	})
	if errors.Is(err, origin.ErrUnavailable) {
		err = nil
	}
	return opened, err
}

// hasCopy reports whether all of a node's version is cached, and that user has been let open it.
func (m *Mount) hasCopy(n *node, uid uint32) bool {
	if !n.reader.admits(uid) || !m.settled(n) {
		return false
	}
	path, ok := m.cachePath(n)
	return ok && (n.attr.Size == 0 || m.user.Has(path, versionOf(n.attr)))
}

// learnAtOpen is learn for a file that the caller has opened for reading.
func (m *Mount) learnAtOpen(c caller, n *node, attr origin.Attr, start instant) bool {
	if !m.learn(n, attr, start) || !n.attr.SameFile(attr) {
		return false
	}
	// Newer news is of another version, or even of another file with the same inode number.
	if !n.attr.SameVersion(attr) && !n.is(changed) && (n.file == nil || len(n.file.writers) == 0) {
		return false
	}
	if !n.reader.admits(c.uid) {
		n.reader = permitFor(c.uid)
		m.recordNode(n)
	}
	return true
}

func (m *Mount) fillOpen(h *handle, out *fuse.OpenOut) {
	n, f := h.node, h.node.file
	*out = fuse.OpenOut{Fh: h.id}
	switch {
	case f.backing != 0:
		out.OpenFlags, out.BackingID = fuse.FOPEN_PASSTHROUGH, f.backing
	case h.writes() && !h.reads() && h.flags&unix.O_APPEND != 0:
		// Through the page cache, an append would be split at a page's end, and another node's could come between.
		out.OpenFlags = fuse.FOPEN_DIRECT_IO | fuse.FOPEN_KEEP_CACHE
	case n.is(stalePages):
		f.dropper = h
	default:
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	}
	if len(f.writers) == 0 && len(f.locks) == 0 {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	}
}
