package fs

import (
	"errors"
	"slices"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/step"
	"stagefs/internal/origin"
)

// maxWorkDirs bounds the descriptors that working directories take.
const maxWorkDirs = 64

// workDirs holds descriptors of the directories that programs have entered, so that a program stays
// in its directory when another node renames that. Without one, it gets ESTALE. Its methods run inside a step.
type workDirs struct {
	lock *step.Lock
	held []workDir // in the order in which they were entered
}

type workDir struct {
	node *node
	file *origin.File
}

// of returns a directory's descriptor, or nil.
func (all *workDirs) of(dir *node) *origin.File {
	for _, held := range all.held {
		if held.node == dir {
			return held.file
		}
	}
	return nil
}

// add takes over a descriptor. When there are too many, the earliest stay, since a job starts in
// one of those, and so do the latest.
func (all *workDirs) add(dir *node, file *origin.File) {
	all.dropWhere(func(other *node) bool { return other == dir })
	if len(all.held) == maxWorkDirs {
		middle := all.held[maxWorkDirs/2].node
		all.dropWhere(func(other *node) bool { return other == middle })
	}
	all.held = append(all.held, workDir{dir, file})
}

func (all *workDirs) dropWhere(match func(dir *node) bool) {
	all.held = slices.DeleteFunc(all.held, func(held workDir) bool {
		if !match(held.node) {
			return false
		}
		all.lock.After(held.file.Close)
		return true
	})
}

// tidy lets go of the directories in which no program can be any more.
func (all *workDirs) tidy() {
	all.dropWhere(func(dir *node) bool { return !dir.KnownToKernel() || dir.Is(inode.Removed) })
}

// around returns the nearest held directory at or above dir that matches, or nil.
func (all *workDirs) around(dir *node, match func(*node) bool) *node {
	if len(all.held) == 0 {
		return nil
	}
	for above := range dir.Ancestry() {
		if match(above) && all.of(above) != nil {
			return above
		}
	}
	return nil
}

// enter is for a directory that may be about to become a program's working directory.
func (p paths) enter(c caller, dir *node) {
	var needless bool
	p.lock.Do(func() { needless = dir == p.nodes.Root() || !p.policy.Shared() || p.workDirs.of(dir) != nil })
	if needless {
		return
	}
	_ = p.withNode(c, dir, func(path origin.Path) error {
		file, err := p.origin.HoldDirectory(c.allowStale(true).Caller, path)
		if err == nil {
			p.lock.Do(func() { p.workDirs.add(dir, file) })
		}
		return err
	})
}

// retireMovedWorkDir is for a call that has found that the directory at or above a node has moved.
// If a working directory there has, it loses its name and is reached by its descriptor from now on.
// The call itself fails with ESTALE, so the kernel resolves the program's path once more: an
// absolute one then leads to whatever has the name now, and a relative one to the old directory.
func (p paths) retireMovedWorkDir(c caller, under *node) {
	var dir *node
	var path origin.Path
	p.lock.Do(func() {
		dir = p.workDirs.around(under, func(above *node) bool { return above.Is(inode.Named) })
		if dir != nil {
			path, _ = p.toNodeLocked(dir)
		}
	})
	if path == (origin.Path{}) {
		return
	}
	if _, err := p.origin.Stat(c.Caller, origin.Target{Path: path}); errors.Is(err, origin.ErrMoved) {
		p.lock.Do(func() { p.invalidateLocked(dir) })
	}
}
