package fs

import (
	"errors"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

// lowerLayer is a read-only mount that serves as the lower layer of an overlay, while the upper layer's
// files are published on its origin.
//
// overlayfs takes its lower layer never to change. It keeps a lower dentry even for a file that it has
// copied up, and if that fails to revalidate, the job's own file gives ESTALE for as long as it is in use.
// So a name keeps its node and has attributes until the kernel forgets it; see [inode.Table.KeepNames].
// Any other name is missing once it is masked, so a file that was published never shows through.
type lowerLayer struct{ *handler }

// largestListedAtOnce is the size, as stat gives it, of a directory with some 30,000 names.
// A larger one is first listed by the directory prefetch, when enough lookups have missed.
const largestListedAtOnce = 1 << 20

// masks reports whether a name is masked. It asks the disk each time, so a later server agrees.
func (l lowerLayer) masks(at inode.Dentry) bool {
	var path string
	var exists bool
	l.lock.Do(func() { path, exists = at.Path("") })
	return exists && unix.Access(l.config.Mask+"/"+control.MaskName(path), unix.F_OK) == nil
}

// QuickLookup answers the lookup that comes before each create in the overlay.
func (l lowerLayer) QuickLookup(in *fuse.InHeader, name string, out *fuse.EntryOut) (missing bool) {
	if !l.mayBeQuick(in) {
		return false
	}
	l.lock.Do(func() {
		at := inode.Dentry{Parent: l.nodes.Get(in.NodeId), Name: name}
		if at.Parent == nil || !at.Parent.IsDir() || at.Child() != nil {
			return
		}
		listing, fresh := l.nodes.Listing(at.Parent, l.self.UID)
		missing = fresh && listing.Omits(name)
		if missing {
			out.SetEntryTimeout(l.nodes.Remaining(listing.AsOf()))
		}
	})
	return missing
}

func (l lowerLayer) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	var answered bool
	var at inode.Dentry
	code := l.serve(in, func(r request.Request) error {
		if !r.Node.IsDir() {
			return syscall.ENOTDIR
		}
		at = inode.Dentry{Parent: r.Node, Name: name}
		answered = l.replyKept(r.Caller, at, out) || l.masks(at) || l.isUnlisted(r.Caller, at)
		return nil
	})
	if answered || !code.Ok() {
		return code
	}
	code = l.handler.Lookup(cancel, in, name, out)
	// A name is masked before it is published, which may both have happened while the origin was asked.
	if out.NodeId != 0 && l.masks(at) {
		l.Forget(out.NodeId, 1)
		return fuse.ENOENT
	}
	if code == fuse.Status(syscall.ESTALE) || code == fuse.ENOTDIR { // Someone else has removed the directory.
		return fuse.ENOENT
	}
	return code
}

// replyKept answers for a name that the kernel has a node for, and reports whether it has.
func (l lowerLayer) replyKept(c request.Caller, at inode.Dentry, out *fuse.EntryOut) (kept bool) {
	var n *inode.Node
	l.lock.Do(func() {
		n = at.Child()
		kept = l.nodes.KeepsName(n)
		if kept {
			l.nodes.Reference(n)
			l.observer.lookedUpLocked(c, at, n, false)
		}
	})
	if kept {
		attr := l.lastAttr(c, n)
		out.NodeId = n.ID()
		out.Attr = attr.Attr
		out.SetAttrTimeout(attr.Timeout())
		out.SetEntryTimeout(l.config.TTL)
	}
	return kept
}

// isUnlisted reports whether a name's directory was listed without it. One listing in each TTL answers
// for all the files that a job creates, and an old one does while the origin is down.
func (l lowerLayer) isUnlisted(c request.Caller, at inode.Dentry) bool {
	var known bool
	l.lock.Do(func() { known = at.Child() != nil })
	if known {
		return false
	}
	listing := l.list(c, at.Parent)
	return listing != nil && listing.Omits(at.Name)
}

// list returns nil if a directory cannot be listed, or is too large to be worth it yet.
func (l lowerLayer) list(c request.Caller, dir *inode.Node) *inode.Listing {
	var worthListing bool
	l.lock.Do(func() {
		earlier, _ := l.nodes.Listing(dir, c.UID)
		worthListing = earlier != nil || dir.Attr().Size <= largestListedAtOnce
	})
	if !worthListing {
		return nil
	}
	listing, _ := l.metadata.List(c, dir)
	return listing
}

// GetAttr never fails, since a stat of a file that was copied up asks for the lower one's attributes too.
func (l lowerLayer) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return l.serve(&in.InHeader, func(r request.Request) error {
		if in.Flags()&fuse.FUSE_GETATTR_FH != 0 && !r.Node.IsDir() {
			return l.beforeRead(r, in, out)
		}
		*out = l.lastAttr(r.Caller, r.Node)
		return nil
	})
}

// lastAttr is a node's present attributes, or else the last that it had.
func (l lowerLayer) lastAttr(c request.Caller, n *inode.Node) (out fuse.AttrOut) {
	var at inode.Dentry
	l.lock.Do(func() { at = n.Dentry() })
	frozen := l.masks(at)
	if !frozen {
		err := l.metadata.Refresh(c, n)
		frozen = err != nil
		if origin.Missing(err) && at.Parent != nil { // The name then goes as soon as the overlay lets go of it.
			l.kernel.Unhash(at.Key())
		}
	}
	l.lock.Do(func() {
		l.files.ShowSizeLocked(n)
		out.SetTimeout(l.fillAttrLocked(n, &out.Attr))
	})
	if frozen {
		out.SetTimeout(l.config.TTL)
	}
	return out
}

// OpenDir keeps the kernel from caching the listing, since a name may be masked at any time.
// A directory that someone else has removed is empty: the job may still have files in the upper one.
func (l lowerLayer) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return l.serve(&in.InHeader, func(r request.Request) error {
		out.Fh = r.ID
		if !r.Node.IsDir() {
			return syscall.ENOTDIR
		}
		_, err := l.metadata.OpenStream(r.Caller, r.ID, r.Node)
		return unlessMissing(err)
	})
}

func (l lowerLayer) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return l.serve(&in.InHeader, func(r request.Request) error {
		masked := func(name string) bool { return l.masks(inode.Dentry{Parent: r.Node, Name: name}) }
		return unlessMissing(l.readDir(r, in, out, masked))
	})
}

func unlessMissing(err error) error {
	if origin.Missing(err) || errors.Is(err, syscall.ESTALE) {
		return nil
	}
	return err
}

// showsXattr picks the extended attributes that a copy-up can take to the local disk. It fails over
// a security label that it cannot set. overlayfs's own would mean nothing, and it asks for one at each lookup.
func showsXattr(name string) bool {
	return isACL(name) || strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.")
}

func (l lowerLayer) GetXAttr(cancel <-chan struct{}, in *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	if !showsXattr(name) {
		return 0, fuse.ENODATA
	}
	return l.handler.GetXAttr(cancel, in, name, dest)
}

func (l lowerLayer) ListXAttr(cancel <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	size, code := l.handler.ListXAttr(cancel, in, dest)
	if code == fuse.Status(syscall.ESTALE) { // Someone else has removed the file.
		return 0, fuse.OK
	}
	if code.Ok() && len(dest) > 0 {
		size = uint32(withoutXattrs(dest[:size], func(name string) bool { return !showsXattr(name) }))
	}
	return size, code
}
