package fs

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/atomicsave"
	"stagefs/internal/origin"
)

// tempFiles looks after the temporary files of saves on the origin.
type tempFiles struct {
	*core
	saves  *saveTable
	closes *pendingCloses
}

// create makes the temporary file for a save of a name. old is the file to replace, or zero if there is none.
func (t *tempFiles) create(r request, at dentry, flags uint32, mode origin.Mode, old origin.Opened) (origin.Opened, *atomicsave.Save, error) {
	var layout []byte
	if old.File != nil {
		layout = old.File.Layout(r.Caller)
	}
	temp := at.Beside(atomicsave.TempName(t.config.ID, r.id, at.Name))
	var opened origin.Opened
	err := t.paths.withDentry(r.caller, temp, func(path origin.Path) (err error) {
		t.config.Keeper.NoteSave(temp.Name, t.paths.absolute(path.String()), r.As)
		create := unix.O_CREAT | unix.O_EXCL
		if layout != nil && t.origin.CreateWithLayout(r.Caller, path, mode, layout) == nil {
			create = unix.O_CREAT
		}
		opened, err = t.origin.Open(r.Caller, origin.Target{Path: path}, int(flags)|create, mode)
		return err
	})
	if err != nil {
		t.remove(r.As, temp)
		return opened, nil, err
	}
	return opened, atomicsave.New(temp.Name, r.thread.Process(), opened.Attr, old.Attr), nil
}

// rename moves a temporary file. One that a failing rival has marked moves only if it has no gaps.
func (t *tempFiles) rename(c caller, from, to dentry, ino uint64, hasGaps bool) error {
	rename := func(from, to origin.Path) error { return t.origin.Rename(c.Caller, from, to, 0, ino) }
	err := t.paths.withDentries(c, from, to, rename)
	if !errors.Is(err, syscall.ENOENT) {
		return err
	}
	marked := from.Beside(atomicsave.Overlapped(from.Name))
	if _, statErr := t.paths.stat(c, marked); statErr != nil {
		return err
	}
	if hasGaps {
		return errOverlapped
	}
	return t.paths.withDentries(c, marked, to, rename)
}

// failIfOverlapped fails a save with gaps if another mount's save of its name has overlapped it,
// and marks the rivals that are still open.
func (t *tempFiles) failIfOverlapped(c caller, at dentry, save *atomicsave.Save, ino uint64) error {
	// The directory is listed first, so that a rival which is published in between is seen by the stat.
	entries, err := t.paths.readDir(c, at.Parent)
	if err != nil && !errors.Is(err, syscall.EACCES) {
		return err
	}
	overlapped := false
	for _, e := range entries {
		switch {
		case e.Name == atomicsave.Overlapped(save.TempName):
			overlapped = true
		case atomicsave.IsTempFor(at.Name, e.Name) && !atomicsave.IsTempOf(t.config.ID, e.Name):
			marked := t.markRival(c, at.Beside(e.Name), save)
			overlapped = overlapped || marked
		}
	}
	now, err := t.paths.stat(c, at)
	switch {
	case err != nil && !errors.Is(err, syscall.ENOENT):
		return err
	case now.Ino == ino: // An earlier try has published it.
		return nil
	case overlapped || now.IsRegular() && save.WasOvertaken(now):
		return errOverlapped
	}
	return nil
}

// markRival reports whether another mount's temporary file has a writer. If so it renames the file,
// which tells that mount of the overlap.
func (t *tempFiles) markRival(c caller, rival dentry, save *atomicsave.Save) bool {
	attr, err := t.paths.stat(c, rival)
	if err == nil && !save.Overlaps(attr) {
		return false
	}
	_ = t.paths.withDentries(c, rival, rival.Beside(atomicsave.Overlapped(rival.Name)), func(from, to origin.Path) error {
		return t.origin.Rename(c.Caller, from, to, 0, attr.Ino)
	})
	return true
}

// remove removes a temporary file, even if a rival has marked it. It goes on in the background if
// the origin is slow.
func (t *tempFiles) remove(as *origin.Identity, at dentry) {
	t.closes.cleanUp(func() {
		c := callerAs(as)
		err := t.removeThroughOutage(c, at)
		if errors.Is(err, syscall.ENOENT) {
			err = t.removeThroughOutage(c, at.Beside(atomicsave.Overlapped(at.Name)))
		}
		if err == nil || origin.Missing(err) {
			t.config.Keeper.ForgetSave(at.Name)
		}
	})
}

// removeThroughOutage tries again after EIO, which may only mean that --timeout ran out.
func (t *tempFiles) removeThroughOutage(c caller, at dentry) (err error) {
	for triesLeft := 3; triesLeft > 0; {
		err = t.paths.remove(c, at)
		if !errors.Is(err, syscall.EIO) || t.isStopping() {
			break
		}
		if t.origin.Down() == nil {
			triesLeft--
		}
	}
	return err
}

// hide turns the origin's listing into the mount's: no temporary files, and this mount's pending
// saves under their own names.
func (t *tempFiles) hide(c caller, dir *node, entries []origin.DirEntry) []origin.DirEntry {
	pending := map[string]uint64{}
	t.lock.Do(func() {
		for n := range t.saves.pending() {
			if at := n.Dentry(); at.Parent == dir {
				pending[at.Name] = n.Attr().Ino
			}
		}
	})
	var others []string
	entries = slices.DeleteFunc(entries, func(e origin.DirEntry) bool {
		isTemp := atomicsave.IsTemp(e.Name)
		if isTemp && !atomicsave.IsTempOf(t.config.ID, e.Name) {
			others = append(others, e.Name)
		}
		_, replaced := pending[e.Name]
		return isTemp || replaced
	})
	for name, ino := range pending {
		entries = append(entries, origin.DirEntry{Name: name, Ino: ino, Kind: unix.S_IFREG})
	}
	if len(others) > 0 && !t.config.ReadOnly {
		t.background(func() { t.removeAbandoned(callerAs(c.As).allowStale(true), dir, others) })
	}
	return entries
}

// removeAbandoned removes those of the temporary files that a crashed node has left.
func (t *tempFiles) removeAbandoned(c caller, dir *node, names []string) {
	for _, name := range names {
		_ = t.paths.withDentry(c, dentry{Parent: dir, Name: name}, func(path origin.Path) error {
			attr, err := t.origin.Stat(c.Caller, origin.Target{Path: path})
			idle := time.Since(time.Unix(0, max(attr.Mtime, attr.Ctime)))
			if err != nil || !attr.IsRegular() || idle <= atomicsave.AbandonedAfter {
				return nil
			}
			t.log.Info("removing what a crashed save left", "file", t.paths.absolute(path.String()))
			return t.origin.Remove(c.Caller, path, 0)
		})
	}
}

// heartbeatLocked shows other nodes that this mount's saves are alive. Setting the access time moves the ctime.
func (t *tempFiles) heartbeatLocked() {
	now := origin.Change{Times: &[2]unix.Timespec{{Nsec: unix.UTIME_NOW}, {Nsec: unix.UTIME_OMIT}}}
	for n := range t.saves.pending() {
		file, c := n.Open.descriptorLocked(), callerAs(n.Open.as).allowStale(true)
		if file != nil {
			t.background(func() { _, _ = t.origin.SetAttr(c.Caller, origin.Target{File: file}, now) })
		}
	}
}
