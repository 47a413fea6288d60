package fs

import (
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// open opens a directory on the origin, which is also the test of the right to list it.
func (d *directories) open(c caller, dir *node) (opened origin.Opened, err error) {
	start := d.nodes.Now()
	err = d.paths.withNode(c, dir, func(path origin.Path) (err error) {
		opened, err = d.origin.Open(c.Caller, origin.Target{Path: path}, unix.O_RDONLY|unix.O_DIRECTORY, origin.Mode{})
		return err
	})
	if err == nil {
		opened.File.SetLocator(d.paths.locator(dir))
		d.lock.Do(func() { d.nodes.Revalidate(dir, opened.Attr, start) })
	}
	return opened, err
}

// list returns a directory's listing, from open if that is not nil, which it closes.
func (d *directories) list(c caller, dir *node, open *origin.File) (*inode.Listing, error) {
	if open != nil {
		defer open.Close()
	}
	if d.config.TTL > 0 {
		_, fetched := d.fetching.begin(c, fetchKey{Parent: dir})
		defer fetched()
	}
	var known *inode.Listing
	var fresh bool
	d.lock.Do(func() { known, fresh = d.nodes.Listing(dir, c.uid) })
	if fresh {
		return known, nil
	}
	var err error
	listing, start, shared := d.peers.list(c, dir, known)
	if !shared {
		start = d.nodes.Now()
		listing, err = d.fetch(c.allowStale(known != nil && d.ridesOutOutages() || c.AllowStale), dir, open, known)
	}
	if known != nil && d.ridesOutOutages() && d.isStale(err) {
		return known, nil
	}
	if err != nil {
		return nil, err
	}
	d.lock.Do(func() { d.nodes.SetListing(dir, listing, c.uid, start) })
	return listing, nil
}

func (d *directories) fetch(c caller, dir *node, open *origin.File, earlier *inode.Listing) (*inode.Listing, error) {
	if open == nil {
		opened, err := d.open(c, dir)
		if err != nil {
			return nil, err
		}
		open = opened.File
		defer open.Close()
	}
	entries, err := open.List(c.Caller)
	if err != nil {
		return nil, err
	}
	listing := inode.NewListing(d.backups.hide(d.temps.hide(c, dir, entries)), earlier)
	var dev uint32
	d.lock.Do(func() { dev = dir.Attr().Dev })
	listing.Partial = d.config.TTL > 0 && d.origin.MayAutomount(c.Caller, open, dev)
	return listing, nil
}
