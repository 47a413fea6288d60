package journal

import "slices"

const (
	// partCount is the number of parts in a snapshot.
	partCount = 8
	// slack is how much any journal may grow in the course of one snapshot, in bytes.
	slack = 3 * window
)

// Parts is some of the parts of a snapshot. Between them, all the parts have every key once.
type Parts struct{ first, count uint64 }

// AllParts is a whole snapshot.
var AllParts = Parts{0, partCount}

// Has reports whether a key belongs to the parts. Consecutive keys belong to different ones.
func (p Parts) Has(key uint64) bool { return (key-p.first)%partCount < p.count }

// compaction is how far the snapshot has got. Each part replaces all earlier records about its keys.
type compaction struct {
	next    uint64           // the part whose turn it is
	windows [partCount]int64 // in which each part last began
	sizes   [partCount]int64 // the bytes that it took
	ended   int64            // the position at which the last one ended
}

func newCompaction(first int64) (c compaction) {
	for part := range c.windows {
		c.windows[part] = first
	}
	c.ended = first * window
	return c
}

// due returns the parts that the journal's growth has paid for. One snapshot is spread over growth
// by an eighth of its size, or a third of the ring's.
func (c *compaction) due(position, ring int64) Parts {
	var size int64
	for _, bytes := range c.sizes {
		size += bytes
	}
	perSnapshot := min(size/8+slack, max(1, ring)*window/3)
	return Parts{c.next, uint64(min(partCount, max(0, position-c.ended)*partCount/perSnapshot))}
}

func (c *compaction) finish(parts Parts, began, ended int64) {
	for range parts.count {
		c.windows[c.next] = began / window
		c.sizes[c.next] = (ended - began) / int64(parts.count)
		c.next = (c.next + 1) % partCount
	}
	c.ended = ended
}

// position counts the bytes from the start of window 0 to where the next record may go.
func (j *Journal) position() int64 { return j.header.Next*window - int64(len(j.mapped)-j.at) }

// Compact has snapshot append the parts that are due, and drops the records that are then needless.
// Records from before a part may stay, so they must be safe to read without those before them, and twice.
// The caller calls free afterwards, without its lock, and before it compacts again.
func (j *Journal) Compact(snapshot func(Parts) error) (free func(), err error) {
	began := j.position()
	parts := j.compaction.due(began, j.header.Ring)
	if j.fd < 0 || parts.count == 0 {
		return func() {}, nil
	}
	if err := snapshot(parts); err != nil || j.fd < 0 {
		return func() {}, err
	}
	j.Commit()
	j.compaction.finish(parts, began, j.position())
	first := slices.Min(j.compaction.windows[:])
	j.header.First = first
	if err := j.writeHeader(); err != nil {
		return func() {}, err
	}
	return func() { j.punch(j.freed.Load(), first) }, nil
}
