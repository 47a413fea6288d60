package inode

import "time"

// The memory for listings that no program has open.
const (
	// maxListingBytes is for those that have been kept for a while. It holds about 400,000 names.
	maxListingBytes = 12 << 20
	// maxNewListingBytes is for all. It holds the largest listing that a [Lister] makes.
	maxNewListingBytes = maxListerBytes
	// newFor is how long the other processes of a job may take to list a directory that one has listed.
	newFor = 10 * time.Second
)

// listingBudget counts the memory of the listings that directories keep.
type listingBudget struct {
	listed map[*Node]struct{} // the directories that have one
	bytes  int
}

// replace gives a directory another listing, or none.
func (b *listingBudget) replace(dir *Node, l *Listing) {
	b.bytes += l.size() - dir.directory().listing.size()
	dir.directory().listing = l
	if l == nil {
		delete(b.listed, dir)
		dir.directory().missing = nil
	} else {
		b.listed[dir] = struct{}{}
	}
}

// trim drops listings until the rest fit, the old before the new and otherwise in no order.
func (b *listingBudget) trim(now Instant, pace func()) {
	b.trimTo(maxListingBytes, now-newFor, pace)
	b.trimTo(maxNewListingBytes, now, pace)
}

func (b *listingBudget) trimTo(bytes int, before Instant, pace func()) {
	for dir := range b.listed {
		if b.bytes <= bytes {
			return
		}
		if dir.directory().listing.asOf < before {
			b.replace(dir, nil)
		}
		pace()
	}
}
