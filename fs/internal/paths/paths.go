package paths

import (
	"errors"
	"strings"
	"syscall"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// Config is what a Resolver works with.
type Config struct {
	Lock       *journal.Lock
	Waiter     request.Waiter
	Nodes      *inode.Table
	Origin     *origin.Origin
	Invalidate *invalidate.Invalidator

	Root     string // the origin's absolute path
	ReadOnly bool
	Private  bool // nobody else can rename its directories
}

// Resolver finds a mount's nodes on the origin.
type Resolver struct {
	lock       *journal.Lock
	waiter     request.Waiter
	nodes      *inode.Table
	origin     *origin.Origin
	invalidate *invalidate.Invalidator

	root     string
	prefix   string // root, ending in a slash
	readOnly bool
	private  bool
	workDirs workDirs
}

// New holds no directory yet.
func New(c Config) *Resolver {
	return &Resolver{
		lock: c.Lock, waiter: c.Waiter, nodes: c.Nodes, origin: c.Origin, invalidate: c.Invalidate,
		root: c.Root, prefix: strings.TrimSuffix(c.Root, "/") + "/", readOnly: c.ReadOnly, private: c.Private,
		workDirs: workDirs{lock: c.Lock},
	}
}

// Absolute is the path by which the cache and other mounts know a relative one.
func (p *Resolver) Absolute(path string) string {
	if path == "." {
		return p.root
	}
	return p.prefix + path
}

// Relative undoes Absolute, for a path that is in this mount.
func (p *Resolver) Relative(path string) (string, bool) {
	if path == p.root {
		return ".", true
	}
	return strings.CutPrefix(path, p.prefix)
}

// OfLocked is where a node is on the origin, if it is anywhere.
func (p *Resolver) OfLocked(n *inode.Node) (string, bool) {
	if n == p.nodes.Root() {
		return ".", true
	}
	return n.OriginDentry().Path("")
}

// AbsoluteOfLocked is a file's absolute path.
func (p *Resolver) AbsoluteOfLocked(n *inode.Node) (string, bool) {
	return n.OriginDentry().Path(p.prefix)
}

// Describe names a node for the log.
func (p *Resolver) Describe(n *inode.Node) (name string) {
	p.lock.Do(func() {
		name = n.Dentry().Name
		if path, ok := n.Dentry().Path(p.prefix); ok {
			name = path
		}
	})
	return name
}

// AbsoluteNameLocked is a name's absolute path.
func (p *Resolver) AbsoluteNameLocked(at inode.Dentry) (string, bool) { return at.Path(p.prefix) }

// DescribeName names a dentry for the log.
func (p *Resolver) DescribeName(at inode.Dentry) (path string) {
	p.lock.Do(func() { path, _ = at.Path(p.prefix) })
	return path
}

// toDentryLocked is the way to a name in that very directory, whatever has the directory's name now.
func (p *Resolver) toDentryLocked(at inode.Dentry) (origin.Path, bool) {
	name, ok := at.Path("")
	if !ok {
		return origin.Path{}, false
	}
	return p.fromWorkDirLocked(at.Parent, name).In(at.Parent.Attr().DirectoryID()), true
}

// toNodeLocked is the way to a node's file.
func (p *Resolver) toNodeLocked(n *inode.Node) (origin.Path, bool) {
	if n == p.nodes.Root() {
		return origin.At("."), true
	}
	if !n.IsDir() {
		return p.toDentryLocked(n.OriginDentry())
	}
	name, ok := p.OfLocked(n)
	if !ok {
		return origin.Path{}, false
	}
	return p.fromWorkDirLocked(n, name).ToDirectory(n.Attr().DirectoryID()), true
}

// fromWorkDirLocked is the way to a path at or below dir. It starts at a working directory that has lost its name, if there is one.
func (p *Resolver) fromWorkDirLocked(dir *inode.Node, name string) origin.Path {
	moved := p.movedWorkDirLocked(dir)
	if moved == nil {
		return origin.At(name)
	}
	oldName, _ := p.OfLocked(moved.node)
	below, isBelow := strings.CutPrefix(name, oldName+"/")
	if !isBelow {
		below = "."
	}
	return origin.At(name).Below(moved.file, below)
}

// Locator tells an origin file where its node is now.
func (p *Resolver) Locator(n *inode.Node) func() (origin.Path, bool) {
	return func() (path origin.Path, ok bool) {
		_ = p.waiter.Await(request.Caller{}, func() bool {
			path, ok = p.toNodeLocked(n)
			return !n.Dentry().Parent.UnderRename()
		})
		return path, ok
	}
}

// WithDentry runs work with the origin's path for a name in a directory.
func (p *Resolver) WithDentry(c request.Caller, at inode.Dentry, work func(origin.Path) error) error {
	return p.retryAfterRenames(c, at.Parent, func() (origin.Path, bool) { return p.toDentryLocked(at) }, work)
}

// WithDentries is WithDentry for two names.
func (p *Resolver) WithDentries(c request.Caller, from, to inode.Dentry, work func(from, to origin.Path) error) error {
	return p.WithDentry(c, from, func(from origin.Path) error {
		return p.WithDentry(c, to, func(to origin.Path) error { return work(from, to) })
	})
}

// WithNode runs work with the origin's path for a node.
func (p *Resolver) WithNode(c request.Caller, n *inode.Node, work func(origin.Path) error) error {
	return p.retryAfterRenames(c, n, func() (origin.Path, bool) { return p.toNodeLocked(n) }, work)
}

// maxRetries bounds the tries of a call whose directory may have moved away and back each time.
const maxRetries = 32

// retryAfterRenames repeats work if it failed because a rename through the mount overtook it, or
// because its working directory has been renamed elsewhere.
func (p *Resolver) retryAfterRenames(c request.Caller, under *inode.Node, locateLocked func() (origin.Path, bool), work func(origin.Path) error) error {
	var path origin.Path
	var exists bool
	var moves int
	locate := func() {
		path, exists = locateLocked()
		moves = p.nodes.Moves()
	}
	p.lock.Do(locate)
	for tries := 1; exists; tries++ {
		tried, movesBefore := path, moves
		err := work(path)
		if !origin.Missing(err) {
			return err
		}
		if errors.Is(err, origin.ErrMoved) {
			p.lock.Do(func() { p.doubtWayToLocked(under) })
			p.retireMovedWorkDir(c, under)
		}
		waitErr := p.waiter.Await(c, func() bool {
			locate()
			return !under.UnderRename()
		})
		if waitErr != nil {
			return waitErr
		}
		mayHaveMovedBack := moves != movesBefore && tries <= maxRetries
		if path.SameWay(tried) && !mayHaveMovedBack {
			return err
		}
	}
	return syscall.ENOENT
}

// doubtWayToLocked has the directories at and above a node looked up again, whatever the TTL. The
// kernel walks a path anew after ESTALE, and must then find the directory that has the name now.
func (p *Resolver) doubtWayToLocked(n *inode.Node) {
	for dir := range n.Ancestry() {
		if dir.IsDir() && dir != p.nodes.Root() {
			p.nodes.Doubt(dir)
		}
	}
}

// WithTarget runs work on open, a descriptor of a node's file, or without one on the node's path.
func (p *Resolver) WithTarget(c request.Caller, n *inode.Node, open *origin.File, work func(origin.Target) error) error {
	if open != nil {
		return work(origin.Target{File: open})
	}
	err := p.WithNode(c, n, func(path origin.Path) error { return work(origin.Target{Path: path}) })
	if origin.Missing(err) {
		return origin.ErrChanged // ESTALE makes the kernel look the name up again.
	}
	return err
}

// OpenNode opens the file that has a node's name.
func (p *Resolver) OpenNode(c request.Caller, n *inode.Node, flags int, mode origin.Mode) (opened origin.Opened, err error) {
	err = p.WithNode(c, n, func(path origin.Path) (err error) {
		opened, err = p.origin.Open(c.Origin(), origin.Target{Path: path}, flags, mode)
		return err
	})
	return opened, err
}

// Open opens the file at a name.
func (p *Resolver) Open(c request.Caller, at inode.Dentry, flags int, mode origin.Mode) (opened origin.Opened, err error) {
	err = p.WithDentry(c, at, func(path origin.Path) (err error) {
		opened, err = p.origin.Open(c.Origin(), origin.Target{Path: path}, flags, mode)
		return err
	})
	return opened, err
}

// Stat gives the attributes of the file at a name.
func (p *Resolver) Stat(c request.Caller, at inode.Dentry) (attr origin.Attr, err error) {
	err = p.WithDentry(c, at, func(path origin.Path) (err error) {
		attr, err = p.StatTarget(c, origin.Target{Path: path})
		return err
	})
	return attr, err
}

// StatTarget does not rely on the cache of the origin's client if the answer is to be trusted for good,
// or is about a file that other nodes may be writing too.
func (p *Resolver) StatTarget(c request.Caller, t origin.Target) (origin.Attr, error) {
	if p.nodes.TTL() == inode.Forever || t.File != nil && t.File.BypassesPages() {
		return p.origin.StatAsAtOpen(c.Origin(), t)
	}
	return p.origin.Stat(c.Origin(), t)
}

// Remove unlinks a name.
func (p *Resolver) Remove(c request.Caller, at inode.Dentry) error {
	return p.WithDentry(c, at, func(path origin.Path) error { return p.origin.Remove(c.Origin(), path, 0) })
}

// InodeNumber is the number that programs see. It is the origin's own, except on a file system
// mounted inside it, whose numbers would collide with the rest.
func (p *Resolver) InodeNumber(dev uint32, ino uint64) uint64 {
	if p.origin.IsRootDevice(dev) {
		return ino
	}
	return ino ^ uint64(dev)*0x9e3779b97f4a7c15>>41<<40
}

// InodeNumberLocked is InodeNumber for a node.
func (p *Resolver) InodeNumberLocked(n *inode.Node) uint64 {
	return p.InodeNumber(n.Attr().Dev, n.Attr().Ino)
}
