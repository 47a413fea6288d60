package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/atomicsave"
	"stagefs/internal/origin"
)

// renaming is one rename, with the nodes at its two names.
type renaming struct {
	from, to      dentry
	moved, victim *node // nil where the table has none
	flags         uint
	request       uint64 // zero for another mount's rename
}

func (rn renaming) exchanges() bool { return rn.flags&unix.RENAME_EXCHANGE != 0 }

func (ns *names) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	return ns.serveChange(&in.InHeader, func(r request) error {
		if r.Repeat && ns.inFlight.wasRenamed(r.id) {
			return nil
		}
		rn := renaming{
			from: dentry{Parent: r.node, Name: oldName}, to: dentry{Parent: ns.find(in.Newdir), Name: newName},
			flags: uint(in.Flags), request: r.id,
		}
		if rn.to.Parent == nil {
			return syscall.ESTALE
		}
		defer ns.inFlight.finish(r.id)
		unlock, err := ns.lockNames(r.caller, func() []*node {
			rn.moved, rn.victim = rn.from.Child(), rn.to.Child()
			return []*node{rn.moved, rn.victim}
		})
		if err != nil {
			return err
		}
		defer unlock()
		if err := ns.inheritHiddenRights(r.caller, rn); err != nil {
			return err
		}
		keepsSaving := ns.saver.pending(rn.moved) != nil && ns.saver.pending(rn.victim) == nil
		if keepsSaving && rn.flags == 0 && ns.saver.patterns.Match(newName) {
			return ns.renameSave(r.caller, rn)
		}
		if err := ns.finishWrites(r.caller, rn); err != nil {
			return err
		}
		return ns.rename(r.caller, rn)
	})
}

// finishWrites comes before a rename that a save cannot follow. It publishes the source's save, and
// the target's unless the rename overwrites it. A file that is to get an --atomic name is checked.
func (ns *names) finishWrites(c caller, rn renaming) error {
	if err := ns.saver.publish(c, rn.moved); err != nil {
		return err
	}
	if rn.flags != 0 {
		if err := ns.saver.publish(c, rn.victim); err != nil {
			return err
		}
	}
	if rn.exchanges() {
		if err := ns.saver.checkSource(c, rn.victim, rn.from); err != nil {
			return err
		}
	}
	return ns.saver.checkSource(c, rn.moved, rn.to)
}

func (ns *names) rename(c caller, rn renaming) error {
	var ino uint64
	ns.lock.Do(func() {
		if rn.moved != nil {
			ino = rn.moved.Attr().Ino
		}
	})
	overwritten := ns.saver.pending(rn.victim)
	var from, to string
	err := ns.paths.withDentries(c, rn.from, rn.to, func(fromPath, toPath origin.Path) error {
		from, to = fromPath.String(), toPath.String()
		rename := func() error { return ns.origin.Rename(c.Caller, fromPath, toPath, rn.flags, ino) }
		if rn.exchanges() {
			return rename()
		}
		return ns.takeName(c, rn.victim, toPath, rename)
	})
	if err != nil {
		ns.doubt(rn.from, err)
		return err
	}
	if overwritten != nil {
		ns.temps.remove(c.As, rn.to.Beside(overwritten.TempName))
	}
	ns.lock.Do(func() {
		if rn.exchanges() {
			ns.backups.all.Exchanged(from, to)
		} else {
			notice := Notice{Kind: Renamed, Path: ns.paths.absolute(from), NewPath: ns.paths.absolute(to)}
			ns.lock.After(func() { ns.neighbours.tell(notice) })
			if rn.moved != nil && rn.moved.IsDir() {
				ns.backups.all.Renamed(from, to)
			}
		}
		ns.movedLocked(rn)
	})
	return nil
}

// movedLocked books this mount's own rename.
func (ns *names) movedLocked(rn renaming) {
	ns.inFlight.renamedLocked(rn.request)
	ns.moveLocked(rn)
	ns.neighbours.nameChangedLocked(rn.from)
	ns.neighbours.nameChangedLocked(rn.to)
}

// moveLocked does a rename in the table.
func (ns *names) moveLocked(rn renaming) {
	switch {
	case rn.moved == rn.victim: // Two names of one file: nothing happens.
	case rn.exchanges():
		ns.nodes.Move(rn.from, rn.to, rn.moved, rn.victim)
	default:
		ns.removedLocked(rn.victim, rn.to)
		ns.nodes.Move(rn.from, rn.to, rn.moved, nil)
		ns.nodes.Collect(rn.victim)
	}
}

// renameSave gives a pending save another name. The file that has that name stays until the
// save is published; the one that had the old name is gone, as it would be without us.
func (ns *names) renameSave(c caller, rn renaming) error {
	n := rn.moved
	var tempName string
	var replaces bool
	var ino uint64
	ns.lock.Do(func() { tempName, replaces, ino = n.Open.save.TempName, n.Open.save.Replaces, n.Attr().Ino })
	if rn.from.Parent != rn.to.Parent {
		err := ns.paths.withDentries(c, rn.from.Beside(tempName), rn.to.Beside(tempName), func(from, to origin.Path) error {
			if err := ns.origin.Rename(c.Caller, from, to, 0, ino); err != nil {
				return err
			}
			ns.config.Keeper.NoteSave(tempName, ns.paths.absolute(to.String()), c.As)
			return nil
		})
		if err != nil {
			return err
		}
	}
	ns.files.pinSource(c, rn.victim)
	if replaces {
		ns.moveOldFile(c, rn)
	}
	ns.lock.Do(func() {
		ns.movedLocked(rn)
		ns.files.saves.update(n, func(save *atomicsave.Save) { save.Moved(rn.victim != nil) })
	})
	return nil
}

// moveOldFile takes the file that a renamed save was to replace to the new name, if that is free.
func (ns *names) moveOldFile(c caller, rn renaming) {
	err := ns.paths.withDentries(c, rn.from, rn.to, func(from, to origin.Path) error {
		if _, err := ns.origin.Stat(c.Caller, origin.Target{Path: to}); errors.Is(err, syscall.ENOENT) {
			return ns.origin.Rename(c.Caller, from, to, 0, 0)
		}
		return ns.origin.Remove(c.Caller, from, 0)
	})
	if err != nil && !origin.Missing(err) {
		ns.log.Warn("a file that was renamed during its save stays under its old name too", "file", ns.paths.describe(rn.moved), "cause", err)
	}
}
