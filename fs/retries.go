package fs

import (
	"maps"
	"time"

	"stagefs/fs/internal/inode"
	"stagefs/internal/base/proc"
	"stagefs/internal/origin"
)

// retryWindow is how soon the kernel comes back after ESTALE, at the latest.
const retryWindow = 2 * time.Second

// retries keeps track of the opens that got ESTALE. That makes the kernel look the name up again,
// which is the way to move a program to a new node. It does so once only, so the second try must succeed.
type retries struct {
	*core
	refused map[proc.Thread]refusal
}

type refusal struct {
	at   dentry
	when inode.Instant
}

// expectLocked notes that a request for that name is about to get ESTALE.
func (all *retries) expectLocked(r request, at dentry) {
	all.refused[r.thread] = refusal{at, all.nodes.Now()}
}

// refuseLocked makes the kernel look the name up again, and get a new node for it.
func (all *retries) refuseLocked(r request) error {
	all.expectLocked(r, r.node.Dentry())
	all.nodes.Retire(r.node)
	return origin.ErrChanged
}

// isLastTry reports whether a request has been refused already, and so must not be again.
func (all *retries) isLastTry(r request) (last bool) {
	all.lock.Do(func() {
		first, refused := all.refused[r.thread]
		if !refused {
			return
		}
		delete(all.refused, r.thread)
		n := r.node
		last = first.at == n.Dentry() && all.nodes.Now()-first.when < retryWindow
		// If the name has been replaced yet again, the node has to stand for its new file.
		if last && n.Is(inode.Removed) && n.Open == nil && n.Attr().IsRegular() {
			all.nodes.Clear(n, inode.Removed)
			all.nodes.Expire(n)
		}
	})
	return last
}

func (all *retries) tidyLocked() {
	now := all.nodes.Now()
	maps.DeleteFunc(all.refused, func(_ proc.Thread, r refusal) bool { return now-r.when > retryWindow })
}
