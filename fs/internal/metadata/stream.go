package metadata

import (
	"errors"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// stream is an open directory. It is not journalled: its offsets mean the same in any listing.
type stream struct {
	dir     *inode.Node
	open    *origin.File // from OPENDIR, until the first listing
	listing *inode.Listing
}

func (s *Store) streamLocked(id uint64, dir *inode.Node) *stream {
	if s.streams[id] == nil {
		s.streams[id] = &stream{dir: dir}
		s.readers[dir]++
	}
	return s.streams[id]
}

// OpenStream opens a directory, under that id. kept says that the kernel's own copy of it is still good.
func (s *Store) OpenStream(c request.Caller, id uint64, dir *inode.Node) (kept bool, err error) {
	var known *inode.Listing
	var fresh, removed bool
	s.awaitIdle(c, func() inode.Dentry { return inode.Dentry{Parent: dir} })
	s.lock.Do(func() {
		known, fresh = s.nodes.Listing(dir, c.UID)
		removed = dir.Is(inode.Removed)
		kept = fresh && known.Shown
	})
	if fresh || removed {
		return kept, nil
	}
	var opened origin.Opened
	if s.peers.SharesMetadata(c) { // A peer's listing shows the right to list as well as an open does.
		_, err = s.List(c, dir)
	} else {
		opened, err = s.open(c.WithStale(known != nil && s.nodes.RidesOutOutages()), dir)
	}
	switch {
	case errors.Is(err, origin.ErrUnavailable):
		return false, nil
	case origin.Missing(err):
		return false, origin.ErrChanged
	case err == nil:
		s.lock.Do(func() { s.streamLocked(id, dir).open = opened.File })
	}
	return false, err
}

// ReadStream returns a listing with the entries that follow an offset in a stream.
func (s *Store) ReadStream(c request.Caller, id uint64, dir *inode.Node, offset uint64) (*inode.Listing, error) {
	listing, err := s.listingOfStream(c, id, dir, offset == 0)
	for err == nil {
		from, lacks := listing.Lacks(offset)
		if !lacks {
			return listing, nil
		}
		s.lock.Do(func() { s.streamLocked(id, dir).listing = nil }) // Its memory is needed for the next.
		offset = from
		listing, err = s.ListAfter(c, dir, offset)
		s.lock.Do(func() { s.streamLocked(id, dir).listing = listing })
	}
	return nil, err
}

// listingOfStream returns the listing that a stream is going through, or from its start a new one.
func (s *Store) listingOfStream(c request.Caller, id uint64, dir *inode.Node, fromStart bool) (listing *inode.Listing, err error) {
	var open *origin.File
	s.lock.Do(func() {
		reading := s.streamLocked(id, dir)
		listing, open = reading.listing, reading.open
		reading.open = nil
	})
	first := listing == nil
	if !first && !fromStart {
		return listing, nil
	}
	listing, err = s.list(c, dir, open)
	if err != nil {
		return nil, err
	}
	s.lock.Do(func() {
		s.streamLocked(id, dir).listing = listing
		// An OPENDIR without KEEP_CACHE has emptied the kernel's copy, which this stream now fills.
		if first && fromStart && s.readers[dir] == 1 {
			listing.Shown = true
		}
	})
	return listing, nil
}

// CloseStreamLocked closes a stream, if it is open.
func (s *Store) CloseStreamLocked(id uint64) {
	closing := s.streams[id]
	if closing == nil {
		return
	}
	if closing.open != nil {
		s.lock.After(closing.open.Close)
	}
	delete(s.streams, id)
	s.readers[closing.dir]--
	if s.readers[closing.dir] == 0 {
		delete(s.readers, closing.dir)
	}
}

// CloseAllLocked is for the end of the mount.
func (s *Store) CloseAllLocked() {
	for id := range s.streams {
		s.CloseStreamLocked(id)
	}
}
