package histories

import (
	"path"
	"slices"
	"time"
)

// A restedVersion is what a file held before the other node changed it.
type restedVersion struct {
	content  string
	outdated time.Time // the latest moment at which that change may have happened
}

// setContent lets the other node's readers keep the version that it replaces, if that may have been cached.
// It goes by the clock and not by the history's rests, since a busy machine lets any file rest.
func (w *world) setContent(f *file, content string) {
	hadRested := w.event.ended.Sub(f.changed) >= restAge
	version := restedVersion{content: f.content, outdated: w.event.ended}
	for _, o := range w.openingsOf(f) {
		isCached := hadRested && o.node != w.caller().node && !w.hasWriterOn(o.node, f)
		if isCached && !slices.Contains(o.rested, version) {
			o.rested = append(o.rested, version)
			f.mayCountAsTwo = true
		}
	}
	f.content, f.changed = content, w.event.began
}

func (w *world) read(o *opening) result {
	e := w.event
	if e.Offset == 0 && w.hasName(o.file) {
		o.rested = slices.DeleteFunc(o.rested, func(v restedVersion) bool { return e.began.Sub(v.outdated) > moment })
	}
	if len(o.rested) > 0 && w.may(failRestedVersion) {
		return stale
	}
	given := section(o.file.content, e.Offset, e.Length)
	for _, version := range o.rested {
		if old := section(version.content, e.Offset, e.Length); old != given && w.may(readRestedVersion) {
			given = old
			break
		}
	}
	// A descriptor never goes back to a version that is older than the one that it has just given.
	for len(o.rested) > 0 && section(o.rested[0].content, e.Offset, e.Length) != given {
		o.rested = o.rested[1:]
	}
	return result{Value: given}
}

// forgetRestedVersions makes a descriptor fresh. A node has no way to ask about a file that has no name.
func (w *world) forgetRestedVersions(o *opening) {
	if w.hasName(o.file) {
		o.rested = nil
	}
}

// notePathLost tells the other node's descriptors of a file that their path no longer leads to it.
func (w *world) notePathLost(f *file) {
	for _, o := range w.openingsOf(f) {
		if o.node != w.caller().node {
			o.moved, f.mayCountAsTwo = true, true
		}
	}
}

func (w *world) noteDirectoryMoved(d *directory) {
	for _, f := range d.files {
		w.notePathLost(f)
	}
	for _, s := range w.saves {
		if s.at.directory == d && s.node != w.caller().node {
			s.directoryMoved = true
			w.notePathLost(s.file)
		}
	}
	for _, p := range w.processes {
		if p != nil && p.cwd == d && p.node != w.caller().node {
			p.cwdMoved = true
		}
	}
}

// isSecondWay reports whether a path leads to a checkpoint, or to its directory, by a name that the other
// node has given that directory while this node is still in it. The mount keeps the two ways apart, so a save
// through one is hidden from the other as from another node. The oracle knows two nodes, and skips such calls.
func (w *world) isSecondWay(node int, name string) bool {
	d := w.directories[name]
	if isCheckpoint(name) {
		d = w.directories[path.Dir(name)]
	}
	isInside := func(p *process) bool { return p != nil && p.node == node && p.cwd == d && p.cwdMoved }
	isSavingThere := func(s *save) bool { return s.node == node && s.at.directory == d && s.directoryMoved }
	return slices.ContainsFunc(w.processes[:], isInside) || slices.ContainsFunc(w.saves, isSavingThere)
}
