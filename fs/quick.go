package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// A job that starts on a warm cache makes thousands of requests that memory can answer: it looks a
// small file up, opens it, reads all of it and closes it. The methods here answer those without
// ever waiting. When they cannot, they report false, and the request goes to the ordinary method.

// mayBeQuick reports whether a request is from the mount's own user, and the cache has been reached.
func (co *core) mayBeQuick(in *fuse.InHeader) bool {
	if mayBeStranger := co.config.AllowOther && in.Uid != co.self().uid; mayBeStranger {
		return false
	}
	select {
	case <-co.cache.Ready():
		return true
	default:
		return false
	}
}

// QuickLookup answers for a name that is fresh in the table, or known to be missing.
func (l *lookups) QuickLookup(in *fuse.InHeader, name string, out *fuse.EntryOut) (done bool) {
	if l.config.TTL == 0 || !l.mayBeQuick(in) {
		return false
	}
	c := l.self()
	try := lookupTry{at: dentry{Name: name}}
	var err error
	l.lock.Do(func() {
		dir := l.nodes.Get(in.NodeId)
		if dir == nil || !dir.IsDir() {
			return
		}
		try.at.Parent = dir
		// For an open file, a reply may first have to wait for the kernel; see showSizeLocked.
		if n := try.at.Child(); n == nil || n.Open == nil {
			done, err = l.answerFromTableLocked(c, &try, l.replyTo(c, try.at, out))
		}
	})
	if errors.Is(err, syscall.ENOENT) {
		return l.replyMissing(try.at, try.start, out)
	}
	return done
}

// QuickOpen opens a file whose whole copy is trusted.
func (o *opens) QuickOpen(in *fuse.OpenIn, out *fuse.OpenOut) (done bool) {
	if o.config.TTL == 0 || changesFile(in.Flags) || !o.mayBeQuick(&in.InHeader) {
		return false
	}
	c := o.self()
	o.lock.Do(func() {
		n := o.nodes.Get(in.NodeId)
		if n == nil || n.Is(inode.NameLocked|inode.Live) || len(o.retries.refused) > 0 {
			return
		}
		done = !o.passthrough.concernsLocked(n) && o.files.trustsCopyLocked(n, c.uid)
		if done {
			h := &handle{id: in.Unique, node: n, flags: in.Flags, as: c.As}
			o.addReaderLocked(c, h, origin.Opened{})
			o.answerReaderLocked(h, out)
		}
	})
	return done
}

// QuickRead reads the whole of a small file from a copy that is in memory.
func (rd *reads) QuickRead(in *fuse.ReadIn, buf []byte) (size int, done bool) {
	if !rd.mayBeQuick(&in.InHeader) {
		return 0, false
	}
	r := request{caller: rd.self(), id: in.Unique}
	var content *cache.Reader
	rd.lock.Do(func() {
		r.node = rd.nodes.Get(in.NodeId)
		if r.node == nil {
			return
		}
		rd.versions.noteReadLocked(r.node, in) // Before another worker can take up the read-ahead that follows.
		if r.node.Attr().Size > int64(len(buf)) {
			return
		}
		plan, err := rd.planLocked(&r, in.Fh, 0, int64(len(buf)))
		if err == nil && !plan.verify && !plan.record {
			content = plan.content
		}
	})
	if content != nil {
		size = content.ReadIfInMemory(buf)
	}
	return size, size > 0
}

// QuickRelease closes a reader that has nothing open on the origin.
func (w *writes) QuickRelease(in *fuse.ReleaseIn) (done bool) {
	w.lock.Do(func() {
		h := w.files.handles.byID[in.Fh]
		if h == nil {
			return
		}
		n := h.node
		done = n.Is(inode.Named) && n.Open.descriptorLocked() == nil && !w.files.locks.AnyLocked(n.ID())
		if done {
			w.files.closeHandleLocked(h)
		}
	})
	return done
}
