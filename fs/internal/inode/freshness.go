package inode

import (
	"math"
	"time"

	"stagefs/internal/origin"
)

// Forever is the TTL that never runs out.
const Forever = time.Duration(math.MaxInt64)

// Instant is a time on the mount's own clock.
type Instant = time.Duration

// Clock measures the TTL. It needs no lock.
type Clock struct {
	ttl     time.Duration
	trusted []string // see [Table.Trust]
	started time.Time
}

// TTL is how long metadata is trusted, outside the trusted directories.
func (c Clock) TTL() time.Duration { return c.ttl }

// RidesOutOutages reports whether names, listings and closed files are served while the origin is down.
// At a TTL of zero a program counts on the present state, so it waits as it would on the origin.
func (c Clock) RidesOutOutages() bool { return c.ttl > 0 }

// Now is the present instant.
func (c Clock) Now() Instant { return time.Since(c.started) }

// Backdate moves the clock's zero that far into the past, which makes room for news that is older
// than the mount. Call it before the clock is used.
func (c *Clock) Backdate(by time.Duration) { c.started = c.started.Add(-by) }

// Remaining is how much longer, at most, something learnt at asOf may be trusted.
func (c Clock) Remaining(asOf Instant) time.Duration { return c.remaining(c.LongestTTL(), asOf) }

func (c Clock) remaining(ttl time.Duration, asOf Instant) time.Duration {
	if ttl == Forever {
		return 100 * 365 * 24 * time.Hour
	}
	return max(0, ttl-(c.Now()-asOf))
}

// Fresh reports whether a node's attributes may be served without asking the origin.
func (t *Table) Fresh(n *Node) bool { return !n.Is(Expired|Changed) && t.RemainingFor(n, n.asOf) > 0 }

// Settled reports whether a file has rested for long enough to be cached.
func (t *Table) Settled(n *Node) bool { return !n.Is(Changed) && t.SettlesIn(n) == 0 }

// SettlesIn is how much longer a file's version is too young to cache.
func (t *Table) SettlesIn(n *Node) time.Duration {
	until, young := t.young[n]
	if !young {
		return 0
	}
	return max(0, until-t.Now())
}

// MarkSettled is for a version that the cache has a copy of, whatever its ctime suggests.
func (t *Table) MarkSettled(n *Node) { delete(t.young, n) }

// noteAge is for a version that has just been seen for the first time. changedAt is when we know
// it to have been made, or zero. A ctime near our own time counts as well. That may be an accident
// of two clocks, which only puts off caching; package settle covers the opposite error.
func (t *Table) noteAge(n *Node, changedAt Instant) {
	delete(t.young, n)
	if !n.Attr().IsRegular() {
		return
	}
	if age := time.Since(time.Unix(0, n.Attr().Ctime)); age.Abs() <= origin.SettleWindow {
		t.young[n] = t.Now() + origin.SettleWindow - max(0, age)
	} else if changedAt > 0 {
		t.young[n] = changedAt + origin.SettleWindow
	}
}

// Tidy forgets which files were young, once they no longer are. It is paced.
func (t *Table) Tidy() {
	for n, until := range t.young {
		if until < t.Now() {
			delete(t.young, n)
		}
		t.pace()
	}
}

// Revalidate applies what a call that began at start said about a node's file. It returns false,
// and leaves the node alone, if that has to be another node.
func (t *Table) Revalidate(n *Node, attr origin.Attr, start Instant) bool {
	switch {
	case n.IsDir() && n != t.root && !n.Attr().DirectoryID().MayBe(attr.DirectoryID()):
		// A program whose working directory this is must not end up in the one that has its name now.
		return false
	case start < n.asOf: // The node has newer news.
		return true
	case n.Attr().SameVersion(attr):
		t.Rechecks.Add(1)
	case !t.mayBecome(n, attr):
		return false
	}
	t.SetVersion(n, attr, start)
	return true
}

func (t *Table) mayBecome(n *Node, attr origin.Attr) bool {
	switch {
	case n.Attr().Kind() != attr.Kind():
		return false
	case attr.IsDir():
		return true
	case attr.IsRegular():
		return t.owner.MayBecome(n, attr)
	}
	// A symbolic link's inode number may have been used again, for another target.
	return n.Attr().SameFile(attr) && (n.Is(Changed) || n.Target() == nil)
}

// SetVersion makes attr the node's version, as of that instant.
func (t *Table) SetVersion(n *Node, attr origin.Attr, asOf Instant) {
	isNew := !n.Attr().SameVersion(attr)
	changedAt := t.timeOfChange(n, attr)
	if isNew {
		t.setReader(n, nobody)
		t.dropData(n, !n.Is(Changed))
		if n.IsDir() {
			n.directory().expireNames()
		}
	}
	t.setAttr(n, attr)
	if isNew {
		t.noteAge(n, changedAt)
	}
	n.asOf = max(n.asOf, asOf)
	t.Clear(n, Expired|Changed)
}

// timeOfChange is when a node's file became attr, if we have seen that happen, or else zero.
func (t *Table) timeOfChange(n *Node, attr origin.Attr) Instant {
	switch {
	case n.Is(Changed):
		return n.asOf
	case n.Attr().SameFile(attr) && n.asOf > 0 && t.Now()-n.asOf < origin.SettleWindow:
		return t.Now()
	}
	return 0
}

func (t *Table) setAttr(n *Node, attr origin.Attr) {
	t.unindex(n)
	if attr.Nlink > 1 && !attr.IsDir() && !t.keepsNames {
		t.hardLinks[fileIDOf(attr)] = n
	}
	if n.Attr() != attr {
		t.owner.AttrChanging(n, attr)
		t.attrs.store(n, attr)
		t.markDirty(n)
	}
}

func (t *Table) dropData(n *Node, elsewhere bool) {
	if n.Attr().IsRegular() {
		t.owner.DataChanged(n, elsewhere)
	}
}

// MarkChanged notes that a mount of this cache has changed a node, without knowing its attributes now.
func (t *Table) MarkChanged(n *Node) {
	n.asOf = t.Now()
	t.dropData(n, false)
	t.Set(n, Changed)
}

// Altered is MarkChanged with the attributes after the change. The origin's clock may be too
// coarse to show it, so the right to read is checked again in any case.
func (t *Table) Altered(n *Node, attr origin.Attr) {
	t.MarkChanged(n)
	t.setReader(n, nobody)
	t.SetVersion(n, attr, t.Now())
}

// Doubt has a node revalidated, and not by a call that has begun already.
func (t *Table) Doubt(n *Node) {
	n.flags |= Expired
	n.asOf = t.Now()
}
