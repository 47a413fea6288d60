package fs

import (
	"cmp"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// directories answers the requests that list a directory.
type directories struct {
	*core
	temps      *tempFiles
	backups    *backups
	attributes *attributes
	fetching   *fetching
	observer   *observer

	streams map[uint64]*stream
	readers map[*node]int // how many streams each directory has
}

// stream is an open directory. It is not journalled: its offsets mean the same in any listing.
type stream struct {
	dir     *node
	open    *origin.File // from OPENDIR, until the first listing
	listing *inode.Listing
}

func (d *directories) streamLocked(id uint64, dir *node) *stream {
	if d.streams[id] == nil {
		d.streams[id] = &stream{dir: dir}
		d.readers[dir]++
	}
	return d.streams[id]
}

func (d *directories) closeStreamLocked(id uint64) {
	s := d.streams[id]
	if s == nil {
		return
	}
	if s.open != nil {
		d.lock.After(s.open.Close)
	}
	delete(d.streams, id)
	d.readers[s.dir]--
	if d.readers[s.dir] == 0 {
		delete(d.readers, s.dir)
	}
}

func (d *directories) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return d.serve(&in.InHeader, func(r request) error {
		if !r.node.IsDir() {
			return syscall.ENOTDIR
		}
		out.Fh = r.id
		if d.config.TTL > 0 {
			out.OpenFlags |= fuse.FOPEN_CACHE_DIR
		}
		var known *inode.Listing
		var fresh, removed bool
		d.fetching.awaitIdle(r.caller, func() fetchKey { return fetchKey{Parent: r.node} })
		d.lock.Do(func() {
			known, fresh = d.nodes.Listing(r.node, r.uid)
			removed = r.node.Is(inode.Removed)
			if fresh && known.Shown {
				out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
			}
		})
		if fresh || removed {
			return nil
		}
		var opened origin.Opened
		var err error
		if d.peers.sharesMetadata(r.caller) { // A peer's listing shows the right to list as well as an open does.
			_, err = d.list(r.caller, r.node, nil)
		} else {
			opened, err = d.open(r.allowStale(known != nil && d.ridesOutOutages()), r.node)
		}
		switch {
		case errors.Is(err, origin.ErrUnavailable):
			return nil
		case origin.Missing(err):
			return origin.ErrChanged
		case err == nil:
			d.lock.Do(func() { d.streamLocked(r.id, r.node).open = opened.File })
		}
		return err
	})
}

func (d *directories) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return d.serve(&in.InHeader, func(r request) error {
		listing, err := d.listingOfStream(r, in.Fh, in.Offset == 0)
		if err != nil {
			return err
		}
		for _, dot := range d.dots(r.node)[min(in.Offset, inode.FirstCookie-1):] {
			out.AddDirEntry(dot)
		}
		for e := range listing.After(in.Offset) {
			if !out.AddDirEntry(d.dirEntry(e)) {
				break
			}
		}
		return nil
	})
}

// ReadDirPlus is ReadDir with the attributes that are fresh, which spares `ls -l` and du a lookup for each.
func (d *directories) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return d.serve(&in.InHeader, func(r request) error {
		listing, err := d.listingOfStream(r, in.Fh, in.Offset == 0)
		if err != nil {
			return err
		}
		for _, dot := range d.dots(r.node)[min(in.Offset, inode.FirstCookie-1):] {
			out.AddDirLookupEntry(dot)
		}
		d.lock.Do(func() {
			maySearch := r.As.Permits(r.node.Attr(), unix.X_OK)
			for e := range listing.After(in.Offset) {
				entry := out.AddDirLookupEntry(d.dirEntry(e))
				if entry == nil {
					break
				}
				// For an open file, a reply may first have to wait for the kernel; see showSizeLocked.
				n := dentry{Parent: r.node, Name: e.Name}.Child()
				if maySearch && n != nil && n.Open == nil && !n.Is(inode.NameLocked) && d.nodes.Fresh(n) {
					d.attributes.fillEntryLocked(n, entry)
				}
			}
		})
		return nil
	})
}

func (d *directories) dirEntry(e inode.Entry) fuse.DirEntry {
	return fuse.DirEntry{Name: e.Name, Mode: e.Kind, Ino: d.inodeNumber(e.Dev, e.Ino), Off: e.Cookie}
}

// listingOfStream returns the listing that a stream is going through, or from its start a new one.
func (d *directories) listingOfStream(r request, id uint64, fromStart bool) (listing *inode.Listing, err error) {
	var open *origin.File
	d.lock.Do(func() {
		s := d.streamLocked(id, r.node)
		listing, open = s.listing, s.open
		s.open = nil
	})
	first := listing == nil
	if !first && !fromStart {
		return listing, nil
	}
	listing, err = d.list(r.caller, r.node, open)
	if err != nil {
		return nil, err
	}
	d.lock.Do(func() {
		d.streamLocked(id, r.node).listing = listing
		// An OPENDIR without KEEP_CACHE has emptied the kernel's copy, which this stream now fills.
		if first && fromStart && d.readers[r.node] == 1 {
			listing.Shown = true
		}
	})
	if fromStart {
		d.observer.listed(r.caller, r.node, listing)
	}
	return listing, nil
}

func (d *directories) dots(dir *node) (entries []fuse.DirEntry) {
	d.lock.Do(func() {
		parent := cmp.Or(dir.Dentry().Parent, dir)
		entries = []fuse.DirEntry{
			{Name: ".", Mode: unix.S_IFDIR, Ino: d.inodeNumberLocked(dir), Off: 1},
			{Name: "..", Mode: unix.S_IFDIR, Ino: d.inodeNumberLocked(parent), Off: 2},
		}
	})
	return entries
}

func (d *directories) ReleaseDir(in *fuse.ReleaseIn) {
	d.lock.Do(func() { d.closeStreamLocked(in.Fh) })
}

func (d *directories) FsyncDir(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return d.serve(&in.InHeader, func(r request) error {
		if d.config.ReadOnly {
			return nil
		}
		opened, err := d.open(r.caller, r.node)
		if origin.Missing(err) {
			return nil
		}
		if err != nil {
			return err
		}
		defer opened.File.Close()
		return opened.File.Sync(r.Caller, false)
	})
}
