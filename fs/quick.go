package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
)

// A job that starts on a warm cache makes thousands of requests that memory can answer: it looks a
// small file up, opens it, reads all of it and closes it. The methods here answer those without
// ever waiting. When they cannot, they report false, and the request goes to the ordinary method.

// mayBeQuick reports whether a request is from the mount's own user, and the cache has been reached.
func (h *handler) mayBeQuick(in *fuse.InHeader) bool {
	if mayBeStranger := h.config.AllowOther && in.Uid != h.self.UID; mayBeStranger {
		return false
	}
	select {
	case <-h.config.Cache.Ready():
		return true
	default:
		return false
	}
}

// QuickLookup answers for a name that is fresh in the table, or known to be missing.
func (h *handler) QuickLookup(in *fuse.InHeader, name string, out *fuse.EntryOut) (done bool) {
	if h.nodes.LongestTTL() == 0 || !h.mayBeQuick(in) {
		return false
	}
	at := inode.Dentry{Name: name}
	var asOf inode.Instant
	var err error
	h.lock.Do(func() {
		at.Parent = h.nodes.Get(in.NodeId)
		if at.Parent == nil || !at.Parent.IsDir() {
			return
		}
		// For an open file, a reply may first have to wait for the kernel; see [openfile.Table.ShowSizeLocked].
		if n := at.Child(); n == nil || !n.Is(inode.Open) {
			asOf, done, err = h.metadata.LookupQuicklyLocked(h.self, at, h.replyTo(h.self, at, out))
		}
	})
	if errors.Is(err, syscall.ENOENT) {
		return h.replyMissing(at, asOf, out)
	}
	return done
}

// QuickOpen opens a file whose whole copy is trusted.
func (h *handler) QuickOpen(in *fuse.OpenIn, out *fuse.OpenOut) (done bool) {
	if h.nodes.LongestTTL() == 0 || changesFile(in.Flags) || !h.mayBeQuick(&in.InHeader) {
		return false
	}
	var reply openfile.Reply
	h.lock.Do(func() {
		if n := h.nodes.Get(in.NodeId); n != nil {
			reply, done = h.files.OpenQuicklyLocked(request.Request{Caller: h.self, ID: in.Unique, Node: n}, in.Flags)
		}
	})
	if done {
		h.counts.Opens.Add(1)
		*out = openOut(reply)
	}
	return done
}

// QuickRead reads the whole of a small file from a copy that is in memory.
func (h *handler) QuickRead(in *fuse.ReadIn, buf []byte) (size int, done bool) {
	if !h.mayBeQuick(&in.InHeader) {
		return 0, false
	}
	size = h.files.ReadQuickly(in.NodeId, readOf(in, buf))
	return size, size > 0
}

// QuickRelease closes a reader that has nothing open on the origin.
func (h *handler) QuickRelease(in *fuse.ReleaseIn) (done bool) {
	h.lock.Do(func() { done = h.files.CloseQuicklyLocked(in.Fh) })
	return done
}
