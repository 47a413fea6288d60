package metadata

import (
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// open opens a directory on the origin, which is also the test of the right to list it.
func (s *Store) open(c request.Caller, dir *inode.Node) (opened origin.Opened, err error) {
	start := s.nodes.Now()
	opened, err = s.paths.OpenNode(c, dir, unix.O_RDONLY|unix.O_DIRECTORY, origin.Mode{})
	if err == nil {
		opened.File.SetLocator(s.paths.Locator(dir))
		s.lock.Do(func() { s.nodes.Revalidate(dir, opened.Attr, start) })
	}
	return opened, err
}

// List returns a directory's listing, or the first if it has several.
func (s *Store) List(c request.Caller, dir *inode.Node) (*inode.Listing, error) {
	return s.list(c, dir, nil)
}

// ListAfter returns the listing that starts at an offset; see [inode.Listing.Next].
func (s *Store) ListAfter(c request.Caller, dir *inode.Node, offset uint64) (*inode.Listing, error) {
	if offset < inode.FirstCookie {
		return s.List(c, dir)
	}
	return s.fetch(c, dir, nil, offset, nil)
}

// list is List from open, if that is not nil, which it closes.
func (s *Store) list(c request.Caller, dir *inode.Node, open *origin.File) (*inode.Listing, error) {
	if open != nil {
		defer open.Close()
	}
	if s.hasTTL(dir) {
		_, fetched := s.BeginFetch(c, inode.Dentry{Parent: dir})
		defer fetched()
	}
	var known *inode.Listing
	var fresh bool
	s.lock.Do(func() { known, fresh = s.nodes.Listing(dir, c.UID) })
	if fresh {
		return known, nil
	}
	var err error
	listing, start, shared := s.peers.List(c, dir, known)
	if !shared {
		start = s.nodes.Now()
		listing, err = s.fetch(c.WithStale(known != nil && s.nodes.RidesOutOutages() || c.AllowStale), dir, open, 0, known)
	}
	if known != nil && s.nodes.RidesOutOutages() && s.isStale(err) {
		return known, nil
	}
	if err != nil {
		return nil, err
	}
	s.lock.Do(func() { s.nodes.SetListing(dir, listing, c.UID, start) })
	return listing, nil
}

func (s *Store) fetch(c request.Caller, dir *inode.Node, open *origin.File, offset uint64, earlier *inode.Listing) (*inode.Listing, error) {
	if open == nil {
		opened, err := s.open(c, dir)
		if err != nil {
			return nil, err
		}
		open = opened.File
		defer open.Close()
	}
	lister := inode.NewLister(offset)
	err := open.ListParts(c.Origin(), func(part []origin.DirEntry) { lister.Add(part...) })
	if err != nil {
		return nil, err
	}
	s.show(c, dir, lister)
	listing := lister.Finish(earlier)
	var dev uint32
	s.lock.Do(func() { dev = dir.Attr().Dev })
	listing.Dev = dev
	listing.Partial = s.hasTTL(dir) && s.origin.MayAutomount(c.Origin(), open, dev)
	return listing, nil
}

func (s *Store) hasTTL(dir *inode.Node) (has bool) {
	s.lock.Do(func() { has = s.nodes.TTLOf(dir) > 0 })
	return has
}

// SyncDirectory is fsync on a directory.
func (s *Store) SyncDirectory(c request.Caller, dir *inode.Node) error {
	opened, err := s.open(c, dir)
	if origin.Missing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer opened.File.Close()
	return opened.File.Sync(c.Origin(), false)
}
