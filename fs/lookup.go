package fs

import (
	"errors"
	"path"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/metadata"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

func (h *handler) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return h.serve(in, func(r request.Request) error {
		at := inode.Dentry{Parent: r.Node, Name: name}
		asOf, err := h.metadata.Lookup(r.Caller, at, h.replyTo(r.Caller, at, out))
		if errors.Is(err, syscall.ENOENT) && h.replyMissing(at, asOf, out) {
			return nil
		}
		return err
	})
}

// replyTo returns what gives the result of a program's lookup to the kernel.
func (h *handler) replyTo(c request.Caller, at inode.Dentry, out *fuse.EntryOut) metadata.Result {
	return func(n *inode.Node, asked bool) {
		h.observer.lookedUpLocked(c, at, n, asked)
		h.paths.LookedUpLocked(at, n)
		if n != nil {
			h.fillEntryLocked(n, out)
		}
	}
}

// replyMissing makes the reply a negative dentry, and reports whether the kernel may keep one.
func (h *handler) replyMissing(at inode.Dentry, asOf inode.Instant, out *fuse.EntryOut) (may bool) {
	h.lock.Do(func() {
		may = h.nodes.TTLOf(at.Parent) > 0
		if may && h.policy.OriginLocks { // Taking a lock will have to undo it.
			may = h.nodes.Negative.Add(at.Key())
		}
		if may {
			out.SetEntryTimeout(h.nodes.Remaining(asOf))
		}
	})
	return may
}

func (h *handler) Forget(id, count uint64) { h.lock.Do(func() { h.nodes.Forget(id, count) }) }

func (h *handler) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, code fuse.Status) {
	code = h.serve(in, func(r request.Request) (err error) {
		lastTry := h.retries.IsLastTry(r)
		target, err = h.metadata.Readlink(r.Caller, r.Node)
		if origin.Missing(err) && !lastTry {
			h.lock.Do(func() { err = h.retries.RefuseLocked(r) })
		}
		if err == nil {
			h.countIfEscaping(r.Node, string(target))
		}
		return err
	})
	return target, code
}

func (h *handler) countIfEscaping(link *inode.Node, target string) {
	var first bool
	h.lock.Do(func() { first = link.MarkFollowed() })
	if !first || !h.policy.CachesData() {
		return
	}
	if !path.IsAbs(target) {
		target = path.Join(path.Dir(h.paths.Describe(link)), target)
	}
	if target = path.Clean(target); !h.config.Group.shows(target) {
		h.counts.AddEscapingLink(target)
	}
}
