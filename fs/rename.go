package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

// renaming is one rename, with the nodes at its two names.
type renaming struct {
	from, to      inode.Dentry
	moved, victim *inode.Node // nil where the table has none
	flags         uint
	request       uint64 // zero for another mount's rename
}

func (rn renaming) exchanges() bool { return rn.flags&unix.RENAME_EXCHANGE != 0 }

func (h *handler) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	return h.serveChange(&in.InHeader, func(r request.Request) error {
		if r.Repeat && h.changes.WasRenamed(r.ID) {
			return nil
		}
		rn := renaming{
			from: inode.Dentry{Parent: r.Node, Name: oldName}, to: inode.Dentry{Parent: h.find(in.Newdir), Name: newName},
			flags: uint(in.Flags), request: r.ID,
		}
		if rn.to.Parent == nil {
			return syscall.ESTALE
		}
		defer h.changes.Finish(r.ID)
		unlock, err := h.paths.LockNames(r.Caller, func() []*inode.Node {
			rn.moved, rn.victim = rn.from.Child(), rn.to.Child()
			return []*inode.Node{rn.moved, rn.victim}
		})
		if err != nil {
			return err
		}
		defer unlock()
		if err := h.inheritHiddenRights(r.Caller, rn); err != nil {
			return err
		}
		if err := h.finishWrites(r.Caller, rn); err != nil {
			return err
		}
		return h.rename(r.Caller, rn)
	})
}

// finishWrites comes before a rename. It publishes the source's save, and
// the target's unless the rename overwrites it. A file that is to get an --atomic name is checked.
func (h *handler) finishWrites(c request.Caller, rn renaming) error {
	if err := h.saves.PublishNow(c, rn.moved); err != nil {
		return err
	}
	if rn.flags != 0 {
		if err := h.saves.PublishNow(c, rn.victim); err != nil {
			return err
		}
	}
	if rn.exchanges() {
		if err := h.saves.CheckSource(c, rn.victim, rn.from); err != nil {
			return err
		}
	}
	return h.saves.CheckSource(c, rn.moved, rn.to)
}

func (h *handler) rename(c request.Caller, rn renaming) error {
	var ino uint64
	h.lock.Do(func() {
		if rn.moved != nil {
			ino = rn.moved.Attr().Ino
		}
	})
	var from, to string
	err := h.saves.ReplaceName(c, rn.victim, func() error {
		return h.paths.WithDentries(c, rn.from, rn.to, func(fromPath, toPath origin.Path) error {
			from, to = fromPath.String(), toPath.String()
			rename := func() error {
				return h.origin.Rename(c.WithMemo(h.device.Memo(rn.request)), fromPath, toPath, rn.flags, ino)
			}
			if rn.exchanges() {
				return rename()
			}
			return h.takeName(c, rn.victim, toPath, rename)
		})
	})
	if err != nil {
		h.doubt(rn.from, err)
		return err
	}
	h.lock.Do(func() {
		if !rn.exchanges() {
			h.counts.MoveLossLocked(rn.from, rn.to)
			notice := control.Notice{Kind: control.Renamed, Path: h.paths.Absolute(from), NewPath: h.paths.Absolute(to)}
			h.lock.After(func() { h.neighbours.Tell(notice) })
		}
		h.movedLocked(rn)
	})
	// This comes after the journal has the rename. Done twice, it would remove the backup that it has moved.
	if !rn.exchanges() && rn.moved != rn.victim {
		if rn.victim != nil {
			h.saves.RemoveBackup(c, rn.to)
		}
		h.saves.MoveBackup(c, rn.from, rn.to)
	}
	return nil
}

// movedLocked books this mount's own rename.
func (h *handler) movedLocked(rn renaming) {
	h.changes.RenamedLocked(rn.request)
	h.moveLocked(rn)
	h.saves.NameChangedLocked(rn.from)
	h.saves.NameChangedLocked(rn.to)
}

// moveLocked does a rename in the table.
func (h *handler) moveLocked(rn renaming) {
	switch {
	case rn.moved == rn.victim: // Two names of one file: nothing happens.
	case rn.exchanges():
		h.nodes.Move(rn.from, rn.to, rn.moved, rn.victim)
	default:
		h.removedLocked(rn.victim, rn.to)
		h.nodes.Move(rn.from, rn.to, rn.moved, nil)
		h.nodes.Collect(rn.victim)
	}
}
