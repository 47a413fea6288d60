package paths

import (
	"errors"
	"slices"
	"time"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// DirectoryTTL is the least time for which the kernel may trust the name of a directory.
const DirectoryTTL = time.Second

// maxWorkDirs bounds the descriptors that working directories take.
const maxWorkDirs = 64

// workDirs holds descriptors of the directories that programs have entered, so that a program stays
// in its directory when another node renames that. Without one, it gets ESTALE. Its methods run inside a step.
type workDirs struct {
	lock *journal.Lock
	held []*workDir // in the order in which they were entered
}

type workDir struct {
	node *inode.Node
	file *origin.File
	// nameTrusted is until when the kernel may walk an absolute path to the node without asking us.
	nameTrusted inode.Instant
}

// of returns a directory's entry, or nil.
func (all *workDirs) of(dir *inode.Node) *workDir {
	for _, held := range all.held {
		if held.node == dir {
			return held
		}
	}
	return nil
}

// add takes over a descriptor. When there are too many, the earliest stay, since a job starts in
// one of those, and so do the latest.
func (all *workDirs) add(dir *workDir) {
	all.dropWhere(func(other *inode.Node) bool { return other == dir.node })
	if len(all.held) == maxWorkDirs {
		middle := all.held[maxWorkDirs/2].node
		all.dropWhere(func(other *inode.Node) bool { return other == middle })
	}
	all.held = append(all.held, dir)
}

func (all *workDirs) dropWhere(match func(dir *inode.Node) bool) {
	all.held = slices.DeleteFunc(all.held, func(held *workDir) bool {
		if !match(held.node) {
			return false
		}
		all.lock.After(held.file.Close)
		return true
	})
}

// around returns the nearest held directory at or above dir that matches, or nil.
func (all *workDirs) around(dir *inode.Node, match func(*workDir) bool) *workDir {
	if len(all.held) == 0 {
		return nil
	}
	for above := range dir.Ancestry() {
		if held := all.of(above); held != nil && match(held) {
			return held
		}
	}
	return nil
}

// Enter is for a directory that may be about to become a program's working directory.
func (p *Resolver) Enter(c request.Caller, dir *inode.Node) {
	var needless bool
	p.lock.Do(func() { needless = dir == p.nodes.Root() || p.private || p.workDirs.of(dir) != nil })
	if needless {
		return
	}
	_ = p.WithNode(c, dir, func(path origin.Path) error {
		file, err := p.origin.HoldDirectory(c.WithStale(true).Origin(), path)
		if err == nil {
			p.lock.Do(func() { p.workDirs.add(&workDir{dir, file, p.nameTrustedUntil(dir)}) })
		}
		return err
	})
}

// nameTrustedUntil is when the kernel will have to ask again for a directory's name that it gets now.
func (p *Resolver) nameTrustedUntil(dir *inode.Node) inode.Instant {
	const walkTime = DirectoryTTL / 2 // from passing the name to asking for the next
	now := p.nodes.Now()
	return now + max(DirectoryTTL, p.nodes.RemainingFor(dir, now)) + walkTime
}

// LookedUpLocked notes that the kernel is being told that a name leads to n, or with nil nowhere.
func (p *Resolver) LookedUpLocked(at inode.Dentry, n *inode.Node) {
	for _, held := range p.workDirs.held {
		if held.node == n {
			held.nameTrusted = p.nameTrustedUntil(n)
		} else if held.node.Dentry() == at {
			held.nameTrusted = 0
		}
	}
}

// movedWorkDirLocked returns the working directory at or above dir that is to be reached by its
// descriptor, or nil. While the kernel trusts the old name, a request may have come by that name,
// and must not change the old directory. It gets ESTALE, and the kernel walks its path anew.
func (p *Resolver) movedWorkDirLocked(dir *inode.Node) *workDir {
	return p.workDirs.around(dir, func(held *workDir) bool {
		return !held.node.Is(inode.Named) && (p.readOnly || p.nodes.Now() > held.nameTrusted)
	})
}

// retireMovedWorkDir is for a call that has found that the directory at or above a node has moved.
// If a working directory there has, it loses its name.
func (p *Resolver) retireMovedWorkDir(c request.Caller, under *inode.Node) {
	var held *workDir
	var path origin.Path
	var ok bool
	p.lock.Do(func() {
		held = p.workDirs.around(under, func(held *workDir) bool { return held.node.Is(inode.Named) })
		if held != nil {
			path, ok = p.toNodeLocked(held.node)
		}
	})
	if !ok {
		return
	}
	if _, err := p.origin.Stat(c.Origin(), origin.Target{Path: path}); !errors.Is(err, origin.ErrMoved) {
		return
	}
	p.lock.Do(func() {
		// A rename through the mount may be what has moved it.
		if now, _ := p.toNodeLocked(held.node); now == path && !held.node.UnderRename() {
			p.invalidate.NodeLocked(held.node)
		}
	})
}

// TidyLocked lets go of the directories in which no program can be any more.
func (p *Resolver) TidyLocked() {
	p.workDirs.dropWhere(func(dir *inode.Node) bool { return !dir.KnownToKernel() || dir.Is(inode.Removed) })
}

// CloseLocked lets go of every directory.
func (p *Resolver) CloseLocked() { p.workDirs.dropWhere(func(*inode.Node) bool { return true }) }
