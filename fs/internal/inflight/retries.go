package inflight

import (
	"maps"
	"time"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/sys/proc"
)

// retryWindow is how soon the kernel comes back after ESTALE, at the latest.
const retryWindow = 2 * time.Second

// Retries keeps track of the opens that got ESTALE. That makes the kernel look the name up again,
// which is the way to move a program to a new node. It does so once only, so the second try must succeed.
type Retries struct {
	lock    *journal.Lock
	nodes   *inode.Table
	refused map[proc.Thread]refusal
}

// NewRetries works on that table, which that lock guards.
func NewRetries(lock *journal.Lock, nodes *inode.Table) *Retries {
	return &Retries{lock: lock, nodes: nodes, refused: map[proc.Thread]refusal{}}
}

// AnyLocked reports whether some open has yet to come back.
func (all *Retries) AnyLocked() bool { return len(all.refused) > 0 }

type refusal struct {
	at   inode.Dentry
	when inode.Instant
}

// ExpectLocked notes that a request for that name is about to get ESTALE.
func (all *Retries) ExpectLocked(r request.Request, at inode.Dentry) {
	all.refused[r.Thread] = refusal{at, all.nodes.Now()}
}

// RefuseLocked makes the kernel look the name up again, and get a new node for it.
func (all *Retries) RefuseLocked(r request.Request) error {
	all.ExpectLocked(r, r.Node.Dentry())
	all.nodes.Retire(r.Node)
	return origin.ErrChanged
}

// IsLastTry reports whether a request has been refused already, and so must not be again.
func (all *Retries) IsLastTry(r request.Request) (last bool) {
	all.lock.Do(func() {
		first, refused := all.refused[r.Thread]
		if !refused {
			return
		}
		delete(all.refused, r.Thread)
		last = first.at == r.Node.Dentry() && all.nodes.Now()-first.when < retryWindow
		if last {
			all.ReviveLocked(r.Node)
		}
	})
	return last
}

// ReviveLocked is for a last try whose name has been replaced yet again. The node has to stand for
// the new file, unless it is open. It reports whether the node had been removed.
func (all *Retries) ReviveLocked(n *inode.Node) (wasRemoved bool) {
	wasRemoved = n.Is(inode.Removed)
	if wasRemoved && !n.Is(inode.Open) && n.Attr().IsRegular() {
		all.nodes.Clear(n, inode.Removed)
		all.nodes.Expire(n)
	}
	return wasRemoved
}

// TidyLocked forgets the opens that have not come back.
func (all *Retries) TidyLocked() {
	now := all.nodes.Now()
	maps.DeleteFunc(all.refused, func(_ proc.Thread, r refusal) bool { return now-r.when > retryWindow })
}
