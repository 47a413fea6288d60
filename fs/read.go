package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/cache"
	"stagefs/internal/origin"
)

// spliceFrom is the least read that is quicker to splice than to copy.
const spliceFrom = 32 << 10

// contentOf returns an open node's reader in the cache, or nil while its reads must go to the origin.
func (m *Mount) contentOf(n *node) *cache.Reader {
	f := n.file
	if f.content != nil || f.written || f.save != nil || n.attr.Size == 0 || m.config.Scratch != nil || !m.settled(n) {
		return f.content
	}
	if path, ok := m.cachePath(n); ok {
		f.content = m.user.Open(path, versionOf(n.attr), source{m, m.sourceOf(n), f.as, versionOf(n.attr)})
		n.name = f.content.Name()
		m.noteSmallRead(n)
	}
	return f.content
}

func (h handler) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (result fuse.ReadResult, code fuse.Status) {
	code = h.serve(&in.InHeader, func(r request) (err error) {
		if h.frozen {
			if err := h.openUnasked(r); err != nil {
				return err
			}
			defer h.closeUnasked(r.node, int64(in.Offset), int64(len(buf)))
		}
		n, err := h.read(r, in.Fh, buf, int64(in.Offset))
		if err == nil {
			result = fuse.ReadResultData(buf[:n])
		}
		return err
	})
	return result, code
}

// read fills buf, which falls short only at the end of the file.
func (m *Mount) read(r request, fh uint64, buf []byte, off int64) (int, error) {
	n := r.node
	<-m.config.Cache.Ready()
	for tries := 0; ; tries++ {
		var content *cache.Reader
		var direct *origin.File
		var size int64
		var own, recheck, lost bool
		m.locked(func() {
			h := m.handles[fh]
			if lost = h != nil && h.lostLock(); n.file == nil {
				return
			}
			content, size, r.As = m.contentOf(n), n.attr.Size, n.file.as
			recheck = n.is(changed) && !n.file.written && m.config.Scratch == nil
			if own = h != nil && h.origin != nil && h.reads(); own {
				direct = h.origin
			} else {
				direct = m.sourceOf(n)
			}
			if h != nil {
				r.As = h.as
				m.pagesDropped(h)
			}
		})
		if direct == nil {
			return 0, syscall.EBADF
		} else if lost {
			return 0, syscall.EIO
		}
		if content == nil || tries > 1 {
			got, err := m.readDirect(r, direct, buf, off, recheck)
			if missing(err) && !own && m.sourceChanged(n, direct) {
				continue
			}
			return got, err
		}
		part := buf[:max(0, min(int64(len(buf)), size-off))]
		if len(part) >= spliceFrom && content.Send(off, len(part), func(fd int) bool {
			return m.device.Splice(r.id, fd, off, len(part))
		}) {
			return 0, errAnswered
		}
		err := content.ReadAt(part, off, m.giveUp(r.caller))
		var newer newerVersion
		switch {
		case errors.As(err, &newer):
			if followed, err := m.follow(r.caller, n, newer.attr, newer.start); err != nil {
				return 0, err
			} else if !followed {
				return 0, origin.ErrChanged
			}
			m.device.DropAttr(n.id)
		case own && (missing(err) || errors.Is(err, syscall.EACCES)):
			return m.readDirect(r, direct, buf, off, false)
		case missing(err) && !own && m.sourceChanged(n, direct):
		case missing(err):
			m.locked(func() { m.outdate(n) })
			return 0, origin.ErrChanged
		default:
			return len(part), err
		}
	}
}

// sourceChanged reports whether a save through the mount has given an open node another file.
func (m *Mount) sourceChanged(n *node, old *origin.File) (changed bool) {
	m.locked(func() { changed = n.file != nil && n.file.source != old })
	return changed
}

// readDirect reads a file that is being written, or has only just been.
func (m *Mount) readDirect(r request, file *origin.File, buf []byte, off int64, recheck bool) (int, error) {
	start, check := m.now(), origin.Unchecked
	if recheck {
		check = origin.AtServer
	}
	data, err := file.Read(r.Caller, off, len(buf), check)
	if err != nil {
		return 0, err
	}
	defer data.Free()
	m.locked(func() {
		if m.markStale(r.node); recheck {
			m.learn(r.node, data.After, start)
		}
	})
	if m.config.Scratch == nil {
		m.counts.Miss.Add(int64(len(data.Bytes)))
		m.counts.Fetched.Add(int64(len(data.Bytes)))
	}
	return copy(buf, data.Bytes), nil
}
