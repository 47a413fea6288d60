package fs

import (
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/atomicsave"
	"stagefs/internal/origin"
)

// tempFiles looks after the temporary files of saves on the origin, and what failed saves leave of them.
type tempFiles struct {
	*core
	saves  *saveTable
	closes *pendingCloses

	newFiles atomic.Int64 // how many saves without an old file have been published
}

// SaveNote says what to do with the temporary file of a save that never ends.
type SaveNote struct {
	Temporary string // its absolute path
	Partial   string // the name that it is to get in its directory, or empty if it is to be removed
	As        *origin.Identity
}

var errForeignTemp = errors.New("its temporary file's name is taken by a file with other rights")

// firstTry is the [origin.Creation] of a temporary file, for which EEXIST is never success.
type firstTry struct{}

func (firstTry) Interrupted() bool { return false }
func (firstTry) Trying()           {}
func (firstTry) Failed()           {}

// create begins a save of a name, in an empty temporary file. old is the file to replace, or zero if there is none.
func (t *tempFiles) create(r request, at dentry, flags uint32, mode origin.Mode, old origin.Opened) (origin.Opened, *atomicsave.Save, error) {
	temp, key := at.Beside(atomicsave.TempName(at.Name)), strconv.FormatUint(r.id, 16)
	var opened origin.Opened
	err := t.paths.withDentry(r.caller, temp, func(path origin.Path) (err error) {
		note := SaveNote{Temporary: t.paths.absolute(path.String()), As: r.As}
		if old.Attr.Size == 0 {
			note.Partial = atomicsave.PartialName(at.Name)
		}
		t.config.Keeper.NoteSave(key, note)
		// It is readable, in case it has to be copied when it has lost its name.
		opened, err = t.open(r.caller, path, int(flags)&^unix.O_ACCMODE|unix.O_RDWR, mode, old)
		return err
	})
	if errors.Is(err, syscall.EINTR) { // The file may yet appear, so its note stays.
		return opened, nil, err
	}
	if err != nil {
		t.config.Keeper.ForgetSave(key)
		return opened, nil, err
	}
	return opened, atomicsave.New(temp.Name, key, r.thread.Process(), opened.Attr, old.Attr), nil
}

func (t *tempFiles) open(c caller, path origin.Path, flags int, mode origin.Mode, old origin.Opened) (opened origin.Opened, err error) {
	c.Creation = firstTry{}
	var layout []byte
	if old.File != nil {
		layout = old.File.Layout(c.Caller)
	}
	for range maxRetries {
		create := unix.O_CREAT | unix.O_EXCL
		if layout != nil && t.origin.CreateWithLayout(c.Caller, path, mode, layout) == nil {
			create = unix.O_CREAT
		}
		opened, err = t.origin.Open(c.Caller, origin.Target{Path: path}, flags|create, mode)
		if !errors.Is(err, syscall.EEXIST) {
			return opened, err
		}
		opened, err = t.join(c, path, flags, mode, old)
		if !origin.Missing(err) { // Otherwise its writer has just published it.
			return opened, err
		}
	}
	return opened, errForeignTemp
}

// join truncates a temporary file that is there already. Either its writer is dead, or that is
// another mount, and both then write to one file as they would on the origin.
func (t *tempFiles) join(c caller, path origin.Path, flags int, mode origin.Mode, old origin.Opened) (origin.Opened, error) {
	opened, err := t.origin.Open(c.Caller, origin.Target{Path: path}, flags&^(unix.O_CREAT|unix.O_TRUNC), origin.Mode{})
	if errors.Is(err, syscall.EACCES) || errors.Is(err, syscall.EISDIR) {
		return opened, errForeignTemp
	}
	if err != nil {
		return opened, err
	}
	// Anyone who can write to the directory could have put the file there, to read or change what is saved.
	found, replaces := opened.Attr, old.File != nil
	rightOwner := found.UID == c.uid || replaces && found.UID == old.Attr.UID
	rightMode := replaces || uint32(found.Mode)&0o7777&^mode.Bits == 0
	err = errForeignTemp
	if found.IsRegular() && found.Nlink <= 1 && rightOwner && rightMode {
		opened.Attr, err = t.origin.SetAttr(c.Caller, origin.Target{File: opened.File}, origin.Change{Size: new(int64(0))})
	}
	if err != nil {
		opened.File.Close()
		return origin.Opened{}, err
	}
	return opened, nil
}

// noteLocked brings up to date the note by which a sweep clears up after a pending save.
func (t *tempFiles) noteLocked(n *node, save *atomicsave.Save) {
	path, exists := t.paths.absoluteOfLocked(n)
	if !exists {
		return
	}
	note, key := SaveNote{Temporary: path, As: n.Open.as}, save.NoteKey
	if save.IsOnlyCopy(syscall.EIO) {
		note.Partial = atomicsave.PartialName(n.Dentry().Name)
	}
	t.lock.After(func() { t.config.Keeper.NoteSave(key, note) })
}

// tempFile is a save's temporary file. Another save may have its name by now.
type tempFile struct {
	at      dentry
	ino     uint64
	noteKey string
}

func tempFileLocked(n *node, save *atomicsave.Save) tempFile {
	return tempFile{at: n.Dentry().Beside(save.TempName), ino: n.Attr().Ino, noteKey: save.NoteKey}
}

// rename gives a temporary file another name. It is ENOENT if the file has lost its own.
func (t *tempFiles) rename(c caller, temp tempFile, to dentry, flags uint) error {
	return t.paths.withDentries(c, temp.at, to, func(from, to origin.Path) error {
		return t.origin.RenameFile(c.Caller, from, to, flags, temp.ino)
	})
}

// remove removes a temporary file. It goes on in the background if the origin is slow.
func (t *tempFiles) remove(as *origin.Identity, temp tempFile) {
	c := callerAs(as)
	t.cleanUp(temp, func() error {
		return t.paths.withDentry(c, temp.at, func(path origin.Path) error { return t.origin.RemoveFile(c.Caller, path, temp.ino) })
	})
}

// keep makes a temporary file the partial file of its name, in place of any earlier one.
func (t *tempFiles) keep(as *origin.Identity, temp tempFile) {
	name, _ := atomicsave.PartialNameOfTemp(temp.at.Name)
	t.cleanUp(temp, func() error {
		err := t.rename(callerAs(as), temp, temp.at.Beside(name), 0)
		if errors.Is(err, syscall.ENOENT) {
			t.log.Warn("what a failed save wrote has no partial file, because another writer of its name has taken it over", "file", t.pathOf(temp.at))
		} else if err != nil && !errors.Is(err, syscall.EIO) {
			t.log.Error("cannot rename what a failed save wrote, so look for it under its temporary name", "file", t.pathOf(temp.at), "cause", err)
		}
		t.doubtName(temp.at.Beside(name))
		return err
	})
}

// cleanUp tries work again after EIO, which may only mean that --timeout ran out.
func (t *tempFiles) cleanUp(temp tempFile, work func() error) {
	t.closes.cleanUp(func() {
		err := work()
		for triesLeft := 2; triesLeft > 0 && errors.Is(err, syscall.EIO) && !t.isStopping(); {
			if t.origin.Down() == nil {
				triesLeft--
			}
			err = work()
		}
		if err == nil || origin.Missing(err) {
			t.config.Keeper.ForgetSave(temp.noteKey)
		}
	})
}

// removePartial follows a good save, which has made an earlier failed one's bytes worthless. It costs
// a call, so it is left out for a job's many small new files, which are outputs and not checkpoints.
func (t *tempFiles) removePartial(c caller, at dentry, save *atomicsave.Save) {
	const manyFiles, small = 32, 1 << 20
	if !save.Replaces() && t.newFiles.Add(1) > manyFiles && save.Size() < small {
		return
	}
	partial := at.Beside(atomicsave.PartialName(at.Name))
	c.Repeat = false // A repeat would take a missing name for one that it has removed.
	if t.paths.remove(c, partial) == nil {
		t.doubtName(partial)
		t.lock.Do(func() { t.counts.partialRemovedLocked(partial) })
	}
}

// hide turns the origin's listing into the mount's: no temporary files, and this mount's pending
// saves under their own names.
func (t *tempFiles) hide(c caller, dir *node, entries []origin.DirEntry) []origin.DirEntry {
	pending, own := map[string]uint64{}, map[string]bool{}
	t.lock.Do(func() {
		for n, save := range t.saves.pending() {
			if at := n.Dentry(); at.Parent == dir {
				pending[at.Name] = n.Attr().Ino
				own[save.TempName] = true
			}
		}
	})
	var others []string
	entries = slices.DeleteFunc(entries, func(e origin.DirEntry) bool {
		isTemp := atomicsave.IsTemp(e.Name)
		if isTemp && !own[e.Name] {
			others = append(others, e.Name)
		}
		_, replaced := pending[e.Name]
		return isTemp || replaced
	})
	for name, ino := range pending {
		entries = append(entries, origin.DirEntry{Name: name, Ino: ino, Kind: unix.S_IFREG})
	}
	if len(others) > 0 && !t.config.ReadOnly {
		t.background(func() {
			for _, name := range others {
				t.clearIfAbandoned(callerAs(c.As).allowStale(true), dentry{Parent: dir, Name: name})
			}
		})
	}
	return entries
}

// clearIfAbandoned deals with a temporary file that a crashed node may have left. Only that node knew
// whether a save had been synced, so any save's bytes stay.
func (t *tempFiles) clearIfAbandoned(c caller, at dentry) {
	attr, err := t.paths.stat(c, at)
	if err != nil || !atomicsave.IsAbandoned(attr) {
		return
	}
	name, isSave := atomicsave.PartialNameOfTemp(at.Name)
	if !isSave || attr.Size == 0 {
		if t.paths.remove(c, at) == nil {
			t.log.Info("removed what a crashed node left", "file", t.pathOf(at))
		}
		return
	}
	if t.rename(c, tempFile{at: at, ino: attr.Ino}, at.Beside(name), 0) == nil {
		t.doubtName(at.Beside(name))
		t.log.Warn("a crashed node left a save unfinished, and what it wrote is kept", "partial", t.pathOf(at.Beside(name)))
	}
}

// pathOf names a dentry for the log.
func (co *core) pathOf(at dentry) (path string) {
	co.lock.Do(func() { path, _ = at.Path(co.paths.prefix) })
	return path
}

// heartbeatLocked shows other nodes that this mount's saves are alive. Setting the access time moves the ctime.
func (t *tempFiles) heartbeatLocked() {
	now := origin.Change{Times: &[2]unix.Timespec{{Nsec: unix.UTIME_NOW}, {Nsec: unix.UTIME_OMIT}}}
	for n, save := range t.saves.pending() {
		t.noteLocked(n, save)
		file, c := n.Open.descriptorLocked(), callerAs(n.Open.as).allowStale(true)
		if file != nil {
			t.background(func() { _, _ = t.origin.SetAttr(c.Caller, origin.Target{File: file}, now) })
		}
	}
}
