package inode

import "time"

const (
	// spareNodes is how many nodes are kept beside those of cached files that have been read. The
	// table grows past it until the next sweep, and until the kernel has answered that.
	spareNodes = 200_000
	// sweepStep is the least growth that is worth a look at every node.
	sweepStep = spareNodes / 4
	// marksLast is how long a node stays for its marks, which may say that the file has yet to be
	// synced. By then the kernel has written it back by itself.
	marksLast = time.Minute
)

// Surplus is a node that the table would drop, if the kernel forgot it.
type Surplus struct {
	ID    uint64
	Key   Key
	IsDir bool
}

// sweep is one look at every node.
type sweep struct {
	table *Table
	// budget is how many nodes may stay.
	budget int
	// Nodes with later ids stay, since a program may be about to use them.
	newest uint64
	// isCached is nil if all the files that were read may be cached.
	isCached func(*Node) bool

	dropped int
	surplus []Surplus
	// leaving counts each directory's children in surplus.
	leaving map[*Node]int
}

// Sweep bounds the table's memory, however many names programs look at. It trims the listings,
// drops nodes that the kernel has forgotten, and returns those that it should be made to forget,
// children before their directory. The node of a cached file that has been read stays, so that the
// next epoch needs nothing from the origin. It is paced.
func (t *Table) Sweep(cachedFiles int, isCached func(*Node) bool) []Surplus {
	t.listings.trim(t.Now(), t.pace)
	s := sweep{table: t, budget: spareNodes + min(t.read, cachedFiles), leaving: map[*Node]int{}}
	if t.nodes.Len() <= max(s.budget+sweepStep, t.nextSweep) {
		return nil
	}
	s.newest = t.lastID - min(t.lastID, spareNodes/2)
	if t.read > cachedFiles {
		s.isCached = isCached
	}
	s.run()
	t.nextSweep = 0
	// The rest may be in use, or the kernel may not let go of them. It gets one more sweep to answer.
	fruitless := s.dropped == 0
	if fruitless && t.sweptInVain {
		t.nextSweep = t.nodes.Len() + sweepStep
	}
	t.sweptInVain = fruitless && !t.sweptInVain
	return s.surplus[:min(len(s.surplus), max(0, s.excess()))]
}

func (s *sweep) excess() int { return s.table.nodes.Len() - s.budget }

func (s *sweep) run() {
	for n := range s.table.All() {
		if s.excess() <= 0 {
			return
		}
		if n.HasChildren() {
			continue
		}
		for at := range n.Ancestry() {
			if !s.take(at) {
				break
			}
		}
	}
}

// take drops a node or lists it as surplus, and reports whether that leaves its directory empty.
func (s *sweep) take(n *Node) (wasLast bool) {
	wanted := !n.KnownToKernel() || len(s.surplus) < s.excess()
	if !wanted || !s.isSpare(n) {
		return false
	}
	dir := n.dentry.Parent
	if !n.KnownToKernel() && !n.HasChildren() {
		s.table.Retire(n)
		s.dropped++
		return !dir.HasChildren()
	}
	for _, at := range n.Dentries() {
		s.surplus = append(s.surplus, Surplus{n.id, at.Key(), n.IsDir()})
	}
	s.leaving[dir]++
	return s.leaving[dir] == dir.countChildren()
}

func (s *sweep) isSpare(n *Node) bool {
	inUse := n.Is(Open | Pinned | NameLocked)
	if inUse || !n.Is(Named) || n == s.table.root || n.id > s.newest {
		return false
	}
	if n.HasMark(^Assumed) && s.table.Now()-n.asOf < marksLast {
		return false
	}
	servesReads := n.WasRead() && (s.isCached == nil || s.isCached(n))
	return !servesReads && !s.table.owner.Needs(n)
}

// countRead adds a node to the count of those that were read, or with -1 takes it away.
func (t *Table) countRead(n *Node, sign int) {
	if n.WasRead() && t.has(n) {
		t.read += sign
	}
}
