package fs

import (
	"errors"
	"strings"
	"syscall"

	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// paths turns nodes into paths on the origin, and runs calls on them. A path is relative to the
// mount's root, which is ".". The cache and other mounts know absolute ones.
type paths struct {
	*core
	workDirs *workDirs
	prefix   string // the origin's path, ending in a slash
}

func (p paths) absolute(path string) string {
	if path == "." {
		return p.config.OriginPath
	}
	return p.prefix + path
}

// relative undoes absolute, for a path that is in this mount.
func (p paths) relative(path string) (string, bool) {
	if path == p.config.OriginPath {
		return ".", true
	}
	return strings.CutPrefix(path, p.prefix)
}

// originDentryLocked is the name that a node's file has on the origin. Without one, it has no parent.
func originDentryLocked(n *node) dentry {
	if n.Is(inode.Removed) {
		return dentry{}
	}
	if save := pendingSaveLocked(n); save != nil {
		return n.Dentry().Beside(save.TempName)
	}
	return n.Dentry()
}

// ofLocked is where a node is on the origin, if it is anywhere.
func (p paths) ofLocked(n *node) (string, bool) {
	if n == p.nodes.Root() {
		return ".", true
	}
	return originDentryLocked(n).Path("")
}

// absoluteOfLocked is a file's absolute path.
func (p paths) absoluteOfLocked(n *node) (string, bool) { return originDentryLocked(n).Path(p.prefix) }

// describe names a node for the log.
func (p paths) describe(n *node) (name string) {
	p.lock.Do(func() {
		name = n.Dentry().Name
		if path, ok := n.Dentry().Path(p.prefix); ok {
			name = path
		}
	})
	return name
}

// toDentryLocked is the way to a name in that very directory, whatever has the directory's name now.
func (p paths) toDentryLocked(at dentry) (origin.Path, bool) {
	name, ok := at.Path("")
	if !ok {
		return origin.Path{}, false
	}
	return p.fromWorkDirLocked(at.Parent, name).In(at.Parent.Attr().DirectoryID()), true
}

// toNodeLocked is the way to a node's file.
func (p paths) toNodeLocked(n *node) (origin.Path, bool) {
	if n == p.nodes.Root() {
		return origin.At("."), true
	}
	if !n.IsDir() {
		return p.toDentryLocked(originDentryLocked(n))
	}
	name, ok := p.ofLocked(n)
	if !ok {
		return origin.Path{}, false
	}
	return p.fromWorkDirLocked(n, name).ToDirectory(n.Attr().DirectoryID()), true
}

// fromWorkDirLocked is the way to a path at or below dir. It starts at a working directory that has lost its name, if there is one.
func (p paths) fromWorkDirLocked(dir *node, name string) origin.Path {
	moved := p.movedWorkDirLocked(dir)
	if moved == nil {
		return origin.At(name)
	}
	oldName, _ := p.ofLocked(moved.node)
	below, isBelow := strings.CutPrefix(name, oldName+"/")
	if !isBelow {
		below = "."
	}
	return origin.At(name).Below(moved.file, below)
}

// locator tells an origin file where its node is now.
func (p paths) locator(n *node) func() (origin.Path, bool) {
	return func() (path origin.Path, ok bool) {
		_ = p.await(p.self(), func() bool {
			path, ok = p.toNodeLocked(n)
			return !n.Dentry().Parent.UnderRename()
		})
		return path, ok
	}
}

// withDentry runs work with the origin's path for a name in a directory.
func (p paths) withDentry(c caller, at dentry, work func(origin.Path) error) error {
	return p.retryAfterRenames(c, at.Parent, func() (origin.Path, bool) { return p.toDentryLocked(at) }, work)
}

// withDentries is withDentry for two names.
func (p paths) withDentries(c caller, from, to dentry, work func(from, to origin.Path) error) error {
	return p.withDentry(c, from, func(from origin.Path) error {
		return p.withDentry(c, to, func(to origin.Path) error { return work(from, to) })
	})
}

// withNode runs work with the origin's path for a node.
func (p paths) withNode(c caller, n *node, work func(origin.Path) error) error {
	return p.retryAfterRenames(c, n, func() (origin.Path, bool) { return p.toNodeLocked(n) }, work)
}

// maxRetries bounds the tries of a call whose directory may have moved away and back each time.
const maxRetries = 32

// retryAfterRenames repeats work if it failed because a rename through the mount overtook it, or
// because its working directory has been renamed elsewhere.
func (p paths) retryAfterRenames(c caller, under *node, locateLocked func() (origin.Path, bool), work func(origin.Path) error) error {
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
		waitErr := p.await(c, func() bool {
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
func (p paths) doubtWayToLocked(n *node) {
	for dir := range n.Ancestry() {
		if dir.IsDir() && dir != p.nodes.Root() {
			p.nodes.Doubt(dir)
		}
	}
}

// withTarget runs work on a node's open file if it has one, and else on its path.
func (p paths) withTarget(c caller, n *node, work func(origin.Target) error) error {
	var open *origin.File
	p.lock.Do(func() { open = n.Open.descriptorLocked() })
	if open != nil {
		return work(origin.Target{File: open})
	}
	err := p.withNode(c, n, func(path origin.Path) error { return work(origin.Target{Path: path}) })
	if origin.Missing(err) {
		return origin.ErrChanged // ESTALE makes the kernel look the name up again.
	}
	return err
}

func (p paths) open(c caller, at dentry, flags int, mode origin.Mode) (opened origin.Opened, err error) {
	err = p.withDentry(c, at, func(path origin.Path) (err error) {
		opened, err = p.origin.Open(c.Caller, origin.Target{Path: path}, flags, mode)
		return err
	})
	return opened, err
}

func (p paths) stat(c caller, at dentry) (attr origin.Attr, err error) {
	err = p.withDentry(c, at, func(path origin.Path) (err error) {
		attr, err = p.statTarget(c, origin.Target{Path: path})
		return err
	})
	return attr, err
}

// statTarget does not rely on the cache of the origin's client if the answer is to be trusted for good,
// or is about a file that other nodes may be writing too.
func (p paths) statTarget(c caller, t origin.Target) (origin.Attr, error) {
	if p.config.TTL == Forever || t.File != nil && t.File.BypassesPages() {
		return p.origin.StatAsAtOpen(c.Caller, t)
	}
	return p.origin.Stat(c.Caller, t)
}

func (p paths) remove(c caller, at dentry) error {
	return p.withDentry(c, at, func(path origin.Path) error { return p.origin.Remove(c.Caller, path, 0) })
}
