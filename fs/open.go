package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/process"
	"stagefs/internal/origin"
)

// retryWindow is how soon the kernel comes back after ESTALE, at the latest.
const retryWindow = 2 * time.Second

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
	n, start := r.node, m.now()
	opened, err := m.validate(r.caller, n)
	if err != nil && !missing(err) {
		return err
	}
	m.locked(func() {
		defer func() { m.offerSource(n, opened) }()
		current := err == nil && (opened.File == nil || m.learnAtOpen(r.caller, n, opened.Attr, start))
		// The kernel tries only once more. By then the node is as new as this open, which is enough.
		if current && m.mayJoin(n) {
			delete(m.retrying, r.thread)
		} else if !m.secondTry(r.thread, n) {
			m.retire(n)
			err = origin.ErrChanged
			return
		} else if err != nil && (n.file == nil || n.reader != r.uid+1) {
			return
		}
		err = nil
		h := &handle{id: r.id, node: n, flags: flags, as: r.As}
		m.addHandle(h)
		m.offerSource(n, opened)
		opened.File = nil
		m.startReading(n)
		m.recordHandle(h)
		m.fillOpen(h, out)
	})
	return err
}

// validate opens a node's file on the origin, which checks both its version and the caller's
// right. It opens nothing if a whole copy can be trusted, or has to be.
func (m *Mount) validate(c caller, n *node) (opened origin.Opened, err error) {
	<-m.config.Cache.Ready()
	var cached, trusted bool
	var unnamed *origin.File
	m.locked(func() {
		path, ok := m.path(n)
		cached = ok && n.reader == c.uid+1 && m.settled(n) &&
			(n.attr.Size == 0 || m.user.Has(m.absolute(path), versionOf(n.attr)))
		if trusted = cached && m.fresh(n) && n.is(named); !ok { // It is opened through /proc.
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
		opened, err = m.origin.Open(c.Caller, origin.Target{Path: path}, unix.O_RDONLY, origin.Mode{})
		return err
	})
	if errors.Is(err, origin.ErrUnavailable) {
		err = nil
	}
	return opened, err
}

// learnAtOpen is learn for a file that the caller has opened for reading.
func (m *Mount) learnAtOpen(c caller, n *node, attr origin.Attr, start instant) bool {
	old := n.attr
	if !m.learn(n, attr, start) {
		return false
	}
	if !old.SameVersion(n.attr) {
		m.after(func() { m.device.DropAttr(n.id) })
	}
	if n.reader != c.uid+1 && n.attr.SameFile(attr) {
		n.reader = c.uid + 1
		m.recordNode(n)
	}
	return true
}

// refusal is an open that got ESTALE, which the kernel tries once more.
type refusal struct {
	at   link
	when instant
}

// secondTry reports whether an open has been refused already. If not, the caller must refuse it.
func (m *Mount) secondTry(thread process.Thread, n *node) bool {
	if first := m.retrying[thread]; first.at == n.link && m.now()-first.when < retryWindow {
		delete(m.retrying, thread)
		return true
	}
	m.retrying[thread] = refusal{n.link, m.now()}
	return false
}

// startReading prepares for a new handle's reads. The first handle decides on passthrough,
// because the kernel refuses an inode that is open both ways.
func (m *Mount) startReading(n *node) {
	m.counts.opens.Add(1)
	f, content := n.file, m.contentOf(n)
	if _, wanted := m.retired[n.attr.Ino]; content == nil || !m.passthrough || f.handles > 1 || wanted {
		return
	}
	content.Whole(func(fd int) bool {
		var err error
		if f.backing, err = m.device.OpenBacking(fd); err != nil {
			m.config.Log.Info("passthrough is off, so cached files are read through the daemon", "cause", err)
			m.passthrough = false
		}
		f.backingFile = inodeOf(fd)
		return err == nil
	})
}

// mayJoin reports whether a node's passthrough copy, if it has one, is still this version's, and sound.
func (m *Mount) mayJoin(n *node) bool {
	if n.file == nil || n.file.backing == 0 {
		return true
	}
	content := m.contentOf(n)
	return content != nil && content.Whole(func(fd int) bool { return inodeOf(fd) == n.file.backingFile })
}

func inodeOf(fd int) uint64 {
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st)
	return st.Ino
}

// leavePassthrough gets a writer a node of its own, since passthrough handles read a snapshot.
func (m *Mount) leavePassthrough(n *node) error {
	if n.file == nil || n.file.backing == 0 {
		return nil
	}
	m.retired[n.attr.Ino] = m.now()
	m.retire(n)
	return syscall.ESTALE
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

// contentOf returns an open node's reader in the cache, or nil while its reads must go to the origin.
func (m *Mount) contentOf(n *node) *cache.Reader {
	f := n.file
	if f.content != nil || f.written || f.save != nil || n.attr.Size == 0 || m.config.Scratch != nil || !m.settled(n) {
		return f.content
	}
	if path, ok := m.path(n); ok {
		f.content = m.user.Open(m.absolute(path), versionOf(n.attr), source{m, m.sourceOf(n), f.as, n.attr})
		m.noteSmallRead(n)
	}
	return f.content
}
