package fs

import (
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// An open file's source is the descriptor through which its read-only handles reach the origin.

func sourceKey(n *node) string { return "source/" + strconv.FormatUint(n.ID(), 10) }

func (all *openFiles) sourceLocked(n *node) *origin.File {
	if n.Open.source == nil {
		n.Open.source = all.origin.Known(n.Attr().Ino, unix.O_RDONLY, all.paths.locator(n))
	}
	return n.Open.source
}

// offerSourceLocked lets an open node read through the descriptor of a file that was just opened, and closes that.
func (all *openFiles) offerSourceLocked(n *node, opened origin.Opened) {
	if opened.File == nil {
		return
	}
	if n.Open != nil && n.Attr().SameFile(opened.Attr) {
		all.sourceLocked(n).Borrow(opened.File)
	}
	all.lock.After(opened.File.Close)
}

// sourceFromWriter opens a node's file for its readers now, since its path may soon lead elsewhere.
func (all *openFiles) sourceFromWriter(c caller, n *node) {
	var writer *origin.File
	all.lock.Do(func() {
		if f := n.Open; f != nil && f.hasReadOnlyHandlesLocked() && !all.sourceLocked(n).IsOpen() {
			writer = f.descriptorLocked()
		}
	})
	if writer == nil {
		return
	}
	opened, err := all.origin.Open(c.Caller, origin.Target{File: writer}, unix.O_RDONLY, origin.Mode{})
	if err == nil {
		all.lock.Do(func() { all.offerSourceLocked(n, opened) })
	}
}

func (all *openFiles) closeSourceLocked(n *node) {
	f := n.Open
	if f.sourcePinned {
		all.lock.After(func() { all.config.Keeper.Drop(sourceKey(n)) })
	}
	if f.source != nil {
		all.lock.After(f.source.Close)
	}
	f.source = nil
	f.sourcePinned = false
}

// pinSource keeps a file readable, if it is open, through what is about to happen to its name or mode.
func (all *openFiles) pinSource(c caller, n *node) {
	all.holdWriters(c, n)
	var source *origin.File
	all.lock.Do(func() {
		if n == nil || n.Open == nil || n.Open.sourcePinned {
			return
		}
		if n.Open.hasReadOnlyHandlesLocked() {
			source = all.sourceLocked(n)
			c.As = n.Open.as
		}
	})
	if source == nil {
		return
	}
	if err := source.Pin(c.Caller, func(fd int) { all.config.Keeper.Hold(sourceKey(n), fd) }); err != nil {
		return
	}
	all.lock.Do(func() {
		if n.Open != nil && n.Open.source == source {
			n.Open.sourcePinned = true
		} else {
			all.lock.After(func() { all.config.Keeper.Drop(sourceKey(n)) })
		}
	})
}

// hold gives the keeper a writer's descriptor, and reports whether there was one to give.
func (all *openFiles) hold(c caller, h *handle, file *origin.File) bool {
	err := file.Pin(c.Caller, func(fd int) { all.config.Keeper.Hold(h.key(), fd) })
	if err != nil {
		all.log.Warn("cannot give the keeper an open file, so it may not survive a takeover", "cause", err)
	}
	return err == nil
}

// holdWriters gives the keeper those of a node's writers that it does not have yet.
func (all *openFiles) holdWriters(c caller, n *node) {
	var unheld []*handle
	all.lock.Do(func() {
		if n != nil && n.Open != nil {
			unheld = slices.DeleteFunc(slices.Clone(n.Open.writers), func(h *handle) bool { return h.held || h.origin == nil })
		}
	})
	for _, h := range unheld {
		if !all.hold(c, h, h.origin) {
			continue
		}
		all.lock.Do(func() {
			h.held = true
			if !all.handles.has(h) { // It was closed meanwhile.
				all.lock.After(func() { all.config.Keeper.Drop(h.key()) })
			}
		})
	}
}
