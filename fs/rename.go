package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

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
		if err := ns.finishWrites(r.caller, rn); err != nil {
			return err
		}
		return ns.rename(r.caller, rn)
	})
}

// finishWrites comes before a rename. It publishes the source's save, and
// the target's unless the rename overwrites it. A file that is to get an --atomic name is checked.
func (ns *names) finishWrites(c caller, rn renaming) error {
	if err := ns.saver.publishNow(c, rn.moved); err != nil {
		return err
	}
	if rn.flags != 0 {
		if err := ns.saver.publishNow(c, rn.victim); err != nil {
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
	overwritten, wasSaving := ns.saver.tempFileOf(rn.victim)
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
	if wasSaving {
		ns.temps.remove(c.As, overwritten)
	}
	ns.lock.Do(func() {
		if !rn.exchanges() {
			ns.counts.moveLossLocked(rn.from, rn.to)
			notice := Notice{Kind: Renamed, Path: ns.paths.absolute(from), NewPath: ns.paths.absolute(to)}
			ns.lock.After(func() { ns.neighbours.tell(notice) })
		}
		ns.movedLocked(rn)
	})
	// This comes after the journal has the rename. Done twice, it would remove the backup that it has moved.
	if !rn.exchanges() && rn.moved != rn.victim {
		if rn.victim != nil {
			ns.backups.nameGone(c, rn.to)
		}
		ns.backups.nameMoved(c, rn.from, rn.to)
	}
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
