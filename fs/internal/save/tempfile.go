package save

import (
	"errors"
	"log/slog"
	"strconv"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/counts"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/publish"
	"stagefs/internal/sys/await"
)

// tempFiles looks after the temporary files of saves on the origin, and what failed saves leave of them.
type tempFiles struct {
	lock       *journal.Lock
	waiter     request.Waiter
	paths      *paths.Resolver
	invalidate *invalidate.Invalidator
	origin     *origin.Origin
	counts     *counts.Counts
	keeper     Keeper
	log        *slog.Logger

	cleanUps int          // the removals that are still running; the lock guards it
	newFiles atomic.Int64 // how many saves without an old file have been published
}

// Note says what to do with the temporary file of a save that never ends.
type Note struct {
	Temporary string // its absolute path
	Partial   string // the name that it is to get in its directory, or empty if it is to be removed
	As        *origin.Identity
}

// maxCreateTries bounds the races with other writers of one name that a save loses before it steps aside.
const maxCreateTries = 32

var errForeignTemp = errors.New("its temporary file's name is taken by a file with other rights")

// firstTry is the [origin.Creation] of a temporary file, for which EEXIST is never success.
type firstTry struct{}

func (firstTry) Interrupted() bool { return false }
func (firstTry) Trying()           {}
func (firstTry) Failed()           {}

// create begins a save of a name, in an empty temporary file. old is the file to replace, or zero if there is none.
func (t *tempFiles) create(r request.Request, at inode.Dentry, flags uint32, mode origin.Mode, old origin.Opened) (origin.Opened, *Save, error) {
	temp, key := at.Beside(publish.SaveName(at.Name)), strconv.FormatUint(r.ID, 16)
	var opened origin.Opened
	err := t.paths.WithDentry(r.Caller, temp, func(path origin.Path) (err error) {
		note := Note{Temporary: t.paths.Absolute(path.String()), As: r.As}
		if old.Attr.Size == 0 {
			note.Partial = publish.PartialName(at.Name)
		}
		t.keeper.NoteSave(key, note)
		// It is readable, in case it has to be copied when it has lost its name.
		opened, err = t.open(r.Caller, path, int(flags)&^unix.O_ACCMODE|unix.O_RDWR, mode, old)
		return err
	})
	if errors.Is(err, syscall.EINTR) { // The file may yet appear, so its note stays.
		return opened, nil, err
	}
	if err != nil {
		t.keeper.ForgetSave(key)
		return opened, nil, err
	}
	return opened, newSave(temp.Name, key, r.Thread.Process(), opened.Attr, old.Attr), nil
}

func (t *tempFiles) open(c request.Caller, path origin.Path, flags int, mode origin.Mode, old origin.Opened) (opened origin.Opened, err error) {
	c.Creation = firstTry{}
	for range maxCreateTries {
		opened, err = publisher(t.origin, c).Create(path, flags, mode, old.File)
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
func (t *tempFiles) join(c request.Caller, path origin.Path, flags int, mode origin.Mode, old origin.Opened) (origin.Opened, error) {
	opened, err := t.origin.Open(c.Origin(), origin.Target{Path: path}, flags&^(unix.O_CREAT|unix.O_TRUNC), origin.Mode{})
	if errors.Is(err, syscall.EACCES) || errors.Is(err, syscall.EISDIR) {
		return opened, errForeignTemp
	}
	if err != nil {
		return opened, err
	}
	// Anyone who can write to the directory could have put the file there, to read or change what is saved.
	found, replaces := opened.Attr, old.File != nil
	rightOwner := found.UID == c.UID || replaces && found.UID == old.Attr.UID
	rightMode := replaces || uint32(found.Mode)&0o7777&^mode.Bits == 0
	err = errForeignTemp
	if found.IsRegular() && found.Nlink <= 1 && rightOwner && rightMode {
		opened.Attr, err = t.origin.SetAttr(c.Origin(), origin.Target{File: opened.File}, origin.Change{Size: new(int64(0))})
	}
	if err != nil {
		opened.File.Close()
		return origin.Opened{}, err
	}
	return opened, nil
}

// tempFile is a save's temporary file. Another save may have its name by now.
type tempFile struct {
	at      inode.Dentry
	ino     uint64
	noteKey string
}

func tempFileLocked(n *inode.Node, save *Save) tempFile {
	return tempFile{at: n.Dentry().Beside(save.tempName), ino: n.Attr().Ino, noteKey: save.noteKey}
}

func publisher(o *origin.Origin, c request.Caller) publish.Publisher {
	return publish.Publisher{Origin: o, Caller: c.Origin()}
}

// add is [publish.Publisher.Add].
func (t *tempFiles) add(c request.Caller, temp tempFile, to inode.Dentry) error {
	return t.paths.WithDentries(c, temp.at, to, func(from, to origin.Path) error {
		return publisher(t.origin, c).Add(publish.Temporary{Path: from, Ino: temp.ino}, to)
	})
}

// replace is [publish.Publisher.Replace].
func (t *tempFiles) replace(c request.Caller, temp tempFile, to inode.Dentry) error {
	return t.paths.WithDentries(c, temp.at, to, func(from, to origin.Path) error {
		return publisher(t.origin, c).Replace(publish.Temporary{Path: from, Ino: temp.ino}, to)
	})
}

// remove removes a temporary file. It goes on in the background if the origin is slow.
func (t *tempFiles) remove(as *origin.Identity, temp tempFile) {
	c := request.As(as)
	t.cleanUp(temp, func() error {
		return t.paths.WithDentry(c, temp.at, func(path origin.Path) error { return t.origin.RemoveFile(c.Origin(), path, temp.ino) })
	})
}

// keep makes a temporary file the partial file of its name, in place of any earlier one.
func (t *tempFiles) keep(as *origin.Identity, temp tempFile) {
	name, _ := publish.PartialNameOfSave(temp.at.Name)
	t.cleanUp(temp, func() error {
		err := t.replace(request.As(as), temp, temp.at.Beside(name))
		if errors.Is(err, syscall.ENOENT) {
			t.log.Warn("what a failed save wrote has no partial file, because another writer of its name has taken it over", "file", t.paths.DescribeName(temp.at))
		} else if err != nil && !errors.Is(err, syscall.EIO) {
			t.log.Error("cannot rename what a failed save wrote, so look for it under its temporary name", "file", t.paths.DescribeName(temp.at), "cause", err)
		}
		t.invalidate.Name(temp.at.Beside(name))
		return err
	})
}

// cleanUp runs work in the background, and waits only briefly for it, since the caller may be dying.
func (t *tempFiles) cleanUp(temp tempFile, work func() error) {
	t.lock.Do(func() { t.cleanUps++ })
	await.AtMost(cleanUpPatience, func() {
		if err := t.persist(work); err == nil || origin.Missing(err) {
			t.keeper.ForgetSave(temp.noteKey)
		}
		t.lock.Do(func() {
			t.cleanUps--
			t.lock.Wake()
		})
	})
}

// persist tries work again after EIO, which may only mean that --timeout ran out.
func (t *tempFiles) persist(work func() error) error {
	err := work()
	for triesLeft := 2; triesLeft > 0 && errors.Is(err, syscall.EIO) && !t.waiter.Stopping(); {
		if t.origin.Down() == nil {
			triesLeft--
		}
		err = work()
	}
	return err
}

// removePartial follows a good save, which has made an earlier failed one's bytes worthless. It costs
// a call, so it is left out for a job's many small new files, which are outputs and not checkpoints.
func (t *tempFiles) removePartial(c request.Caller, at inode.Dentry, save *Save) {
	const manyFiles, small = 32, 1 << 20
	if !save.replaces() && t.newFiles.Add(1) > manyFiles && save.size < small {
		return
	}
	partial := at.Beside(publish.PartialName(at.Name))
	c.Repeat = false // A repeat would take a missing name for one that it has removed.
	if t.paths.Remove(c, partial) == nil {
		t.invalidate.Name(partial)
		path := t.paths.DescribeName(partial)
		t.lock.Do(func() { t.counts.PartialRemovedLocked(path) })
	}
}

// clearIfAbandoned deals with a temporary file that a crashed node may have left. Only that node knew
// whether a save had been synced, so any save's bytes stay.
func (t *tempFiles) clearIfAbandoned(c request.Caller, at inode.Dentry) {
	attr, err := t.paths.Stat(c, at)
	if err != nil || !isAbandoned(attr) {
		return
	}
	name, isSave := publish.PartialNameOfSave(at.Name)
	if !isSave || attr.Size == 0 {
		if t.paths.Remove(c, at) == nil {
			t.log.Info("removed what a crashed node left", "file", t.paths.DescribeName(at))
		}
		return
	}
	if t.replace(c, tempFile{at: at, ino: attr.Ino}, at.Beside(name)) == nil {
		t.invalidate.Name(at.Beside(name))
		t.log.Warn("a crashed node left a save unfinished, and what it wrote is kept", "partial", t.paths.DescribeName(at.Beside(name)))
	}
}
