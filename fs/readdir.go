package fs

import (
	"cmp"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
)

func (h *handler) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return h.serve(&in.InHeader, func(r request.Request) error {
		if !r.Node.IsDir() {
			return syscall.ENOTDIR
		}
		kept, err := h.metadata.OpenStream(r.Caller, r.ID, r.Node)
		out.Fh = r.ID
		if h.config.TTL > 0 {
			out.OpenFlags |= fuse.FOPEN_CACHE_DIR
		}
		if kept {
			out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
		}
		return err
	})
}

func (h *handler) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return h.serve(&in.InHeader, func(r request.Request) error {
		return h.readDir(r, in, out, func(string) bool { return false })
	})
}

func (h *handler) readDir(r request.Request, in *fuse.ReadIn, out *fuse.DirEntryList, hidden func(name string) bool) error {
	listing, err := h.listingOfStream(r, in.Fh, in.Offset)
	if err != nil {
		return err
	}
	for _, dot := range h.dots(r.Node)[min(in.Offset, inode.FirstCookie-1):] {
		out.AddDirEntry(dot)
	}
	for e := range listing.After(in.Offset) {
		if !hidden(e.Name) && !out.AddDirEntry(h.dirEntry(e)) {
			break
		}
	}
	return nil
}

// ReadDirPlus is ReadDir with the attributes that are fresh, which spares `ls -l` and du a lookup for each.
func (h *handler) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return h.serve(&in.InHeader, func(r request.Request) error {
		listing, err := h.listingOfStream(r, in.Fh, in.Offset)
		if err != nil {
			return err
		}
		for _, dot := range h.dots(r.Node)[min(in.Offset, inode.FirstCookie-1):] {
			out.AddDirLookupEntry(dot)
		}
		h.lock.Do(func() {
			maySearch := r.As.Permits(r.Node.Attr(), unix.X_OK)
			for e := range listing.After(in.Offset) {
				entry := out.AddDirLookupEntry(h.dirEntry(e))
				if entry == nil {
					break
				}
				// For an open file, a reply may first have to wait for the kernel; see [openfile.Table.ShowSizeLocked].
				n := inode.Dentry{Parent: r.Node, Name: e.Name}.Child()
				if maySearch && n != nil && !n.Is(inode.Open|inode.NameLocked) && h.nodes.Fresh(n) {
					h.fillEntryLocked(n, entry)
				}
			}
		})
		return nil
	})
}

func (h *handler) dirEntry(e inode.Entry) fuse.DirEntry {
	return fuse.DirEntry{Name: e.Name, Mode: e.Kind, Ino: h.paths.InodeNumber(e.Dev, e.Ino), Off: e.Cookie}
}

// listingOfStream returns a listing with the entries that follow an offset in a stream.
func (h *handler) listingOfStream(r request.Request, id, offset uint64) (*inode.Listing, error) {
	listing, err := h.metadata.ReadStream(r.Caller, id, r.Node, offset)
	if err != nil || offset != 0 {
		return listing, err
	}
	var path string
	var exists bool
	h.lock.Do(func() { path, exists = h.paths.OfLocked(r.Node) })
	if exists {
		h.observer.listed(r.Caller, path, listing)
	}
	return listing, nil
}

func (h *handler) dots(dir *inode.Node) (entries []fuse.DirEntry) {
	h.lock.Do(func() {
		parent := cmp.Or(dir.Dentry().Parent, dir)
		entries = []fuse.DirEntry{
			{Name: ".", Mode: unix.S_IFDIR, Ino: h.paths.InodeNumberLocked(dir), Off: 1},
			{Name: "..", Mode: unix.S_IFDIR, Ino: h.paths.InodeNumberLocked(parent), Off: 2},
		}
	})
	return entries
}

func (h *handler) ReleaseDir(in *fuse.ReleaseIn) {
	h.lock.Do(func() { h.metadata.CloseStreamLocked(in.Fh) })
}

func (h *handler) FsyncDir(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return h.serve(&in.InHeader, func(r request.Request) error {
		if h.config.ReadOnly {
			return nil
		}
		return h.metadata.SyncDirectory(r.Caller, r.Node)
	})
}
