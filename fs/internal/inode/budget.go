package inode

import "time"

// maxListingBytes is the memory for listings that no program has open.
const maxListingBytes = 24 << 20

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

// trim drops listings, in no order, until the rest fit. One that is new stays, however large.
func (b *listingBudget) trim(now Instant, pace func()) {
	const newFor = 10 * time.Second
	for dir := range b.listed {
		if b.bytes <= maxListingBytes {
			return
		}
		if now-dir.directory().listing.asOf > newFor {
			b.replace(dir, nil)
		}
		pace()
	}
}
