package fs

import (
	"cmp"
	"strings"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/neighbours"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

// Group is the mounts of one cache, as one of them sees it. Each sees the others' changes at once,
// whatever its TTL.
type Group struct {
	Origin string // what this mount shows; empty for a scratch
	Relay  neighbours.Relay
}

// shows reports whether this mount or another shows an absolute path.
func (g Group) shows(path string) bool {
	isOwn := g.Origin != "" && strings.HasPrefix(path+"/", strings.TrimSuffix(g.Origin, "/")+"/")
	return isOwn || g.Relay.Shows(path)
}

// Deliver applies another mount's notice, which may take a moment. It reports true if that is of a file
// which this mount does not know. It then needs no more of them until it calls [neighbours.Relay.Look].
func (m *Mount) Deliver(notice control.Notice) (unknown bool) {
	if m.handler.waiter.Stopping() {
		return false
	}
	unknown = m.handler.hear(notice)
	return unknown && m.handler.config.Peers == nil // Each notice also outdates what peers have said.
}

// Distrust has the mount ask the origin again about all that it knows.
func (m *Mount) Distrust() {
	m.prefetcher.Forget()
	m.handler.hear(control.Notice{Kind: control.NoticesLost, Path: m.handler.config.OriginPath})
}

// lookLocked is for a node that is about to stand for another file, or its first. If the neighbours had
// stopped telling of that file, they may have written to it since the origin gave those attributes.
func (h *handler) lookLocked(n *inode.Node, attr origin.Attr) {
	if !h.policy.Shared() || n.Attr().SameFile(attr) {
		return
	}
	wait := h.config.Group.Relay.Look(attr.Ino)
	if wait == nil {
		return
	}
	h.nodes.Doubt(n) // The kernel must not keep the attributes that this step answers with.
	h.lock.After(func() {
		wait()
		h.lock.Do(func() {
			h.nodes.Doubt(n)
			h.invalidate.AttrLocked(n)
		})
	})
}

// distrust has every mount of the cache, this one too, give up what it has of the file at an absolute path.
func (h *handler) distrust(path string) {
	notice := control.Notice{Kind: control.FileChanged, Path: path}
	h.hear(notice)
	h.neighbours.Tell(notice)
}

// hear applies a notice, if its path is in this mount.
func (h *handler) hear(notice control.Notice) (unknown bool) {
	path, inside := h.paths.Relative(notice.Path)
	if !inside || !h.policy.Shared() {
		return false
	}
	h.invalidate.NoteChange()
	switch notice.Kind {
	case control.FileChanged:
		h.lock.Do(func() {
			n := cmp.Or(h.nodes.NodeAt(path), h.nodes.ByFileID(inode.FileID{Dev: notice.Dev, Ino: notice.Ino}))
			unknown = n == nil
			if n != nil && !n.HasTempName() {
				h.files.ChangedByNeighbourLocked(n)
			}
		})
	case control.NameChanged:
		h.lock.Do(func() { h.nameChangedElsewhereLocked(path) })
	case control.Renamed:
		if newPath, inside := h.paths.Relative(notice.NewPath); inside && !h.config.isLowerLayer() {
			h.lock.Do(func() { h.renamedElsewhereLocked(path, newPath) })
		}
	case control.AboutToRemove:
		var n *inode.Node
		h.lock.Do(func() { n = h.nodes.NodeAt(path) })
		h.files.PinSource(h.self.WithStale(true), n)
	case control.LockWanted:
		h.saves.AwaitCloses(notifyPatience)
	case control.NoticesLost:
		h.invalidate.Tree(path, func(*inode.Node) {})
	}
	return unknown
}

func (h *handler) nameChangedElsewhereLocked(path string) {
	at := h.nodes.DentryAt(path)
	if at.Parent == nil || path == "." {
		return
	}
	h.nodes.MarkNamesChanged(at.Parent)
	if n := at.Child(); n != nil { // The next lookup tells whether the name still leads to this node.
		h.nodes.Doubt(n)
		h.invalidate.AttrLocked(n)
	}
	h.invalidate.NameLocked(at, device.Briefly)
}

// renamedElsewhereLocked repeats a rename in the table, so that what is open here follows it.
func (h *handler) renamedElsewhereLocked(from, to string) {
	rn := renaming{from: h.nodes.DentryAt(from), to: h.nodes.DentryAt(to)}
	rn.moved, rn.victim = rn.from.Child(), rn.to.Child()
	involvesSave := rn.moved.HasTempName() || rn.victim.HasTempName()
	if rn.moved != nil && rn.to.Parent != nil && !involvesSave {
		h.moveLocked(rn)
	}
}
