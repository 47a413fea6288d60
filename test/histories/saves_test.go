package histories

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// A save is a file that only its own node sees under its name, until it is published.
type save struct {
	at     place
	file   *file
	edited *file // the file on the origin that was last written in place under that name, if any
	facts
}

// nobody is the node of a save that was abandoned under its temporary name.
const nobody = -1

type facts struct {
	node            int
	authors         [processCount]bool // the processes that opened or wrote it
	hadOldFile      bool
	oldContent      string
	synced          bool
	editedAfterSync bool
	overlapped      bool   // the other node has written to that name, in place or in a save
	directoryMoved  bool   // by the other node
	onBareOrigin    string // what the name would hold if every write to it had gone to one file
}

func isCheckpoint(name string) bool {
	return path.Ext(name) == ".pt" || path.Ext(name) == ".pkl"
}

func (w *world) findSave(matches func(s *save) bool) *save {
	if i := slices.IndexFunc(w.saves, matches); i >= 0 {
		return w.saves[i]
	}
	return nil
}

func (w *world) saveOf(o *opening) *save {
	return w.findSave(func(s *save) bool { return s.file == o.file && s.node == o.node })
}

func (w *world) ownSaveAt(at place) *save {
	return w.findSave(func(s *save) bool { return s.at == at && s.node == w.caller().node })
}

func (w *world) forgetSave(s *save) {
	w.saves = slices.DeleteFunc(w.saves, func(other *save) bool { return other == s })
}

// prepareToWrite comes before an open for writing, and starts, shares or ends a save of that name.
func (w *world) prepareToWrite(at place) result {
	s := w.ownSaveAt(at)
	if s != nil && w.event.Mode.has(unix.O_TRUNC) && w.may(shareSave) {
		return succeeded
	}
	if w.publish(s) == failed {
		return failed
	}
	if w.canStartSave(at) && w.may(hideSave) {
		w.startSave(at)
	}
	return succeeded
}

func (w *world) canStartSave(at place) bool {
	if !w.event.Mode.has(unix.O_TRUNC) || !isCheckpoint(at.name) {
		return false
	}
	old, node := at.file(), w.caller().node
	return old == nil || !w.hasWriterOn(node, old) && !w.isLockedOn(node, old)
}

func (w *world) startSave(at place) {
	s := &save{at: at, file: &file{}, facts: facts{node: w.caller().node, hadOldFile: at.file() != nil}}
	if at.file() != nil {
		s.oldContent = at.file().content
	}
	if rival := w.findSave(func(other *save) bool { return other.at == at }); rival != nil {
		s.overlapped, rival.overlapped = true, true
		if w.may(shareSave) {
			s.file = rival.file
		}
	}
	for _, reader := range w.openingsOn(s.node, at.file()) {
		if !w.may(stayOnOldFile) {
			reader.file = s.file
		}
	}
	w.saves = append(w.saves, s)
}

func (w *world) noteEditForSaves(f *file, change func(content string) string) {
	saving := w.findSave(func(s *save) bool { return s.file == f })
	for _, s := range w.saves {
		if s.file == f {
			s.authors[w.event.Process] = true
		}
		inPlace := s.at.file() == f
		if inPlace || saving != nil && saving.at == s.at {
			s.onBareOrigin = change(s.onBareOrigin)
		}
		if inPlace {
			s.overlapped = true
		}
		if inPlace && w.event.Data != "" {
			s.edited, s.editedAfterSync = f, s.synced
		}
	}
}

func (w *world) publishSavesEarly() {
	for _, s := range slices.Clone(w.saves) {
		isKnown := s.node == w.caller().node || w.event.Mode.writes()
		if !isKnown || !slices.Contains(w.saves, s) || !w.may(publishEarly) {
			continue
		}
		if w.publish(s) == failed {
			for _, o := range w.openingsOn(s.node, s.file) {
				o.owesError = true
			}
		}
	}
}

func (w *world) sync(s *save) result {
	if s == nil {
		return succeeded
	}
	s.synced = true
	if !s.hadOldFile && s.at.file() == nil {
		return w.publish(s)
	}
	return succeeded
}

// publish ends a save, which may be nil, and returns the result of the call that had to end it.
func (w *world) publish(s *save) result {
	if s == nil {
		return succeeded
	}
	if (s.overlapped || s.directoryMoved) && w.may(failDisturbedSave) {
		w.abandon(s)
		return failed
	}
	w.putInPlace(s)
	return succeeded
}

func (w *world) putInPlace(s *save) {
	w.forgetSave(s)
	if partial := partialOf(s.at); partial.file() != nil && w.may(removePartial) {
		w.unlink(partial)
	}
	old := s.at.file()
	if old != nil && w.may(publishInPlace) {
		w.copyInto(old, s)
		return
	}
	w.require(!s.dropsOthersWrites())
	escapesLock := w.event.takesLock() && old != nil && w.isLocked(old)
	w.require(!escapesLock)
	w.require(s.node != nobody || old == nil || old.content == s.oldContent)
	w.unlink(s.at)
	s.at.put(s.file)
	for _, o := range w.openingsOf(s.file) {
		o.publishedElsewhere = o.publishedElsewhere || o.node != w.caller().node
	}
	w.forgetSave(w.findSave(func(sharer *save) bool { return sharer.file == s.file }))
}

func (w *world) copyInto(old *file, s *save) {
	content := s.onBareOrigin
	if s.overlapped && w.may(writeOverOthers) {
		content = w.layOver(old.content, s)
	}
	w.setContent(old, content)
	for _, o := range w.openingsOn(s.node, s.file) {
		o.file = old
	}
}

// layOver writes a save's blocks over another writer's, as an NFS client does with what it has held back until
// the close. It would not have held back what was synced, and the truncation would have removed the old version.
func (w *world) layOver(content string, s *save) string {
	w.require(!s.editedAfterSync)
	blocks := []byte(resized(content, max(len(content), len(s.file.content))))
	for i := range blocks {
		own, other := section(s.file.content, i, 1), string(blocks[i])
		if own != "" && own != hole {
			blocks[i] = own[0]
			continue
		}
		w.require(other != section(s.oldContent, i, 1) || other == section(s.onBareOrigin, i, 1))
	}
	return string(blocks)
}

// dropsOthersWrites reports whether the save alone under its name would lose what the other node has written.
// The other node's whole save is no loss, since the last close wins. Its part of a shared file is.
func (s *save) dropsOthersWrites() bool {
	content := s.file.content
	if s.edited != nil && s.edited == s.at.file() && content != s.onBareOrigin {
		return true
	}
	for i := range min(len(content), len(s.onBareOrigin)) {
		if section(content, i, 1) == hole && section(s.onBareOrigin, i, 1) != hole {
			return true
		}
	}
	return false
}

// abandonKilledSaves comes before the descriptors of a killed process are closed.
func (w *world) abandonKilledSaves() {
	for _, s := range slices.Clone(w.saves) {
		holds := slices.ContainsFunc(w.caller().slots[:], func(o *opening) bool { return o != nil && o.file == s.file })
		mayBeCutShort := s.authors[w.event.Process] || s.file.content == ""
		if holds && mayBeCutShort && w.may(abandonKilledSave) {
			w.abandon(s)
		}
	}
}

func (w *world) abandon(s *save) {
	w.forgetSave(s)
	w.abandonOpenings(s.node, s.file)
	hasOldFile := s.hadOldFile || s.at.file() != nil
	goesOnElsewhere := w.findSave(func(sharer *save) bool { return sharer.file == s.file }) != nil
	isOnlyCopy := s.file.content != "" && (s.synced || !hasOldFile) && !goesOnElsewhere
	switch {
	case !isOnlyCopy && w.may(deleteAbandonedSave):
	case s.directoryMoved && w.may(leaveTemporary):
		s.node = nobody
		w.saves = append(w.saves, s)
	default:
		partialOf(s.at).put(s.file)
	}
}

func (w *world) abandonOpenings(node int, f *file) {
	for _, o := range w.openingsOn(node, f) {
		o.abandoned = true
	}
}

func partialOf(at place) place { return place{at.directory, "." + at.name + partialSuffix} }
