package fs

import (
	"strings"
	"syscall"
	"unsafe"

	"stagefs/internal/origin"
)

// path is where a node is on the origin, if it is anywhere.
func (m *Mount) path(n *node) (string, bool) {
	if n == m.root {
		return ".", true
	}
	return m.pathOf(n.onOrigin())
}

// cachePath is absolute(path(n)) for a file, made in one piece since every open needs it.
func (m *Mount) cachePath(n *node) (string, bool) { return m.join(m.prefix, n.onOrigin()) }

// onOrigin is the name that a node's file has on the origin. Without one, it has no parent.
func (n *node) onOrigin() link {
	switch {
	case n.is(unlinked):
		return link{}
	case n.pendingSave() != nil:
		return link{n.parent, n.file.save.sibling}
	}
	return n.link
}

func (m *Mount) pathOf(at link) (string, bool) { return m.join("", at) }

func (m *Mount) join(prefix string, at link) (string, bool) {
	size := len(prefix) + len(at.name)
	for dir := at.parent; dir != m.root; dir = dir.parent {
		// The bound ends a loop, which moves made elsewhere could leave in the table.
		if dir == nil || dir.is(unlinked) || size > 1<<20 {
			return "", false
		}
		size += len(dir.name) + 1
	}
	path := make([]byte, size)
	for copy(path, prefix); ; at = at.parent.link {
		size -= copy(path[size-len(at.name):], at.name)
		if size--; size < len(prefix) {
			return unsafe.String(unsafe.SliceData(path), len(path)), true
		}
		path[size] = '/'
	}
}

// absolute turns a path in the mount into the one that the cache and other mounts know.
func (m *Mount) absolute(path string) string {
	if path == "." {
		return m.config.OriginPath
	}
	return m.prefix + path
}

// relative undoes absolute, for a path that is in this mount.
func (m *Mount) relative(path string) (string, bool) {
	if path == m.config.OriginPath {
		return ".", true
	}
	return strings.CutPrefix(path, m.prefix)
}

// linkAt finds a path's directory in the table. The parent is nil if that is not known.
func (m *Mount) linkAt(path string) link {
	at := link{parent: m.root}
	for {
		var deeper bool
		if at.name, path, deeper = strings.Cut(path, "/"); !deeper {
			return at
		}
		if at.parent = at.child(); at.parent == nil || at.parent.dir == nil {
			return link{}
		}
	}
}

func (m *Mount) nodeAt(path string) *node {
	if path == "." {
		return m.root
	}
	return m.linkAt(path).child()
}

// locator tells an origin file where its node is now.
func (m *Mount) locator(n *node) func() (string, bool) {
	return func() (path string, ok bool) {
		_ = m.await(m.self(), func() bool {
			path, ok = m.path(n)
			return !moving(n.parent)
		})
		return path, ok
	}
}

// at runs work with the origin's path for a name in a directory.
func (m *Mount) at(c caller, at link, work func(path string) error) error {
	return m.withPath(c, at.parent, func() (string, bool) { return m.pathOf(at) }, work)
}

// on runs work with the origin's path for a node.
func (m *Mount) on(c caller, n *node, work func(path string) error) error {
	return m.withPath(c, n, func() (string, bool) { return m.path(n) }, work)
}

// withPath repeats work if it failed because a rename through the mount overtook it.
func (m *Mount) withPath(c caller, under *node, locate func() (string, bool), work func(path string) error) error {
	var path string
	var ok bool
	var moves int
	m.locked(func() { path, ok = locate(); moves = m.directoryMoves })
	for tries := 1; ok; tries++ {
		err, tried, before := work(path), path, moves
		if !missing(err) {
			return err
		}
		if err := m.await(c, func() bool {
			path, ok = locate()
			moves = m.directoryMoves
			return !moving(under)
		}); err != nil {
			return err
		}
		if path == tried && (moves == before || tries > 32) { // It may have moved away and back.
			return err
		}
	}
	return syscall.ENOENT
}

// onTarget runs work on a node's open file if it has one, and else on its path.
func (m *Mount) onTarget(c caller, n *node, work func(origin.Target) error) error {
	var open *origin.File
	if m.locked(func() { open = n.file.opened() }); open != nil {
		return work(origin.Target{File: open})
	}
	err := m.on(c, n, func(path string) error { return work(origin.Target{Path: path}) })
	if missing(err) {
		return origin.ErrChanged // ESTALE makes the kernel look the name up again.
	}
	return err
}

// describe names a node for the log.
func (m *Mount) describe(n *node) (name string) {
	m.locked(func() {
		if path, ok := m.pathOf(n.link); ok {
			name = m.absolute(path)
		} else {
			name = n.name
		}
	})
	return name
}

func (m *Mount) openAt(c caller, at link, flags int, mode origin.Mode) (opened origin.Opened, err error) {
	err = m.at(c, at, func(path string) (err error) {
		opened, err = m.origin.Open(c.Caller, origin.Target{Path: path}, flags, mode)
		return err
	})
	return opened, err
}
