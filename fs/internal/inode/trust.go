package inode

import (
	"strings"
	"time"
)

// TrustedTTL is the TTL in a trusted directory.
const TrustedTTL = time.Minute

// Trust gives [TrustedTTL] to the directories at those paths and to all below them, in a mount whose
// own TTL is zero. It goes by the path alone, so it holds for a directory that is made anew.
// Call it before the table is used.
func (t *Table) Trust(paths []string) {
	t.trusted = paths
	t.Negative.clock = t.Clock
}

// LongestTTL is the TTL of the mount, or of its trusted directories if it has any.
func (c Clock) LongestTTL() time.Duration {
	if len(c.trusted) > 0 {
		return TrustedTTL
	}
	return c.ttl
}

// TTLAt is the TTL at a path from the mount's root.
func (c Clock) TTLAt(path string) time.Duration {
	for _, dir := range c.trusted {
		if rest, found := strings.CutPrefix(path, dir); found && (rest == "" || rest[0] == '/') {
			return TrustedTTL
		}
	}
	return c.ttl
}

// TTLOf is the TTL of a node's attributes, and of a directory's names.
func (t *Table) TTLOf(n *Node) time.Duration {
	if len(t.trusted) == 0 {
		return t.ttl
	}
	path, _ := n.dentry.Path("")
	return t.TTLAt(path)
}

// RemainingFor is how much longer something learnt of a node at asOf may be trusted.
func (t *Table) RemainingFor(n *Node, asOf Instant) time.Duration {
	return t.remaining(t.TTLOf(n), asOf)
}
