package save

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/publish"
)

// Starts reports whether opening a name with those flags starts a save. Only O_TRUNC does: MPI-IO and
// lock files never use it, and need their file to be visible at once.
func (s *Table) Starts(name string, flags uint32) bool {
	writes := flags&unix.O_ACCMODE != unix.O_RDONLY
	return writes && flags&(unix.O_TRUNC|unix.O_EXCL) == unix.O_TRUNC && s.patterns.Match(name) && !s.cannotRename.Load()
}

// BeginLocked makes a node that of a save which has been begun for its handle.
func (s *Table) BeginLocked(h *openfile.Handle, save *Save) {
	save.as = h.As()
	s.saves.begin(h.Node(), save)
	s.files.BeginSaveLocked(h.Node())
}

// BeginCreating starts the save of a file that the kernel believes is new. Without a save or an error,
// the file has to be written in place.
func (s *Table) BeginCreating(r request.Request, at inode.Dentry, flags uint32, mode origin.Mode) (origin.Opened, *Save, error) {
	var kernelJustAsked bool
	s.lock.Do(func() { kernelJustAsked = s.nodes.TTLOf(at.Parent) == 0 && !r.Repeat })
	if !kernelJustAsked {
		_, err := s.paths.Stat(r.Caller, at)
		if err == nil { // The kernel will look again, and open it.
			s.invalidate.Missing(at)
			s.lock.Do(func() { s.retries.ExpectLocked(r, at) })
			return origin.Opened{}, nil, origin.ErrChanged
		}
		if !errors.Is(err, syscall.ENOENT) {
			return origin.Opened{}, nil, err
		}
	}
	temp, save, err := s.temps.create(r, at, flags, mode, origin.Opened{})
	if refusesTempFile(err) {
		return temp, nil, nil
	}
	return temp, save, err
}

// refusesTempFile reports whether an error is about the temporary file alone, so that writing in place may work.
func refusesTempFile(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EACCES, syscall.EPERM, syscall.EINVAL, syscall.ENAMETOOLONG, syscall.EOPNOTSUPP:
		return true
	}
	return errors.Is(err, errForeignTemp)
}

// ErrNodeInUse refuses an open whose name has a file, but not the one that its node's other writers have.
var ErrNodeInUse = fmt.Errorf("its node is still being written: %w", origin.ErrChanged)

// BeginReplacing starts a save over the request's file. Without a save or an error, the file has to
// be written in place.
func (s *Table) BeginReplacing(r request.Request, at inode.Dentry, flags uint32) (temp origin.Opened, save *Save, err error) {
	old, err := s.paths.Open(r.Caller, at, int(flags&unix.O_ACCMODE), origin.Mode{})
	if errors.Is(err, syscall.EPERM) { // An object store opens a file for writing only to truncate it.
		return temp, nil, nil
	}
	if err != nil {
		return temp, nil, err
	}
	defer old.File.Close()
	if !old.Attr.IsRegular() {
		return temp, nil, origin.ErrChanged
	}
	if s.writesAnotherFile(r.Node, old.Attr) {
		return temp, nil, ErrNodeInUse
	}
	s.backups.supersede(at)
	// An empty file needs no keeping, and a rank on another node may have emptied it to write it next.
	// But a backup beside it is the last good checkpoint, and only a save can decide its fate.
	if wasJustEmptied(old.Attr) && !s.backups.mayExist(r.Caller, at) {
		return temp, nil, nil
	}
	obstacle := s.obstacleTo(r, at, old)
	if obstacle == "" {
		temp, save, obstacle, err = s.createReplacement(r, at, flags, old)
	}
	if obstacle != "" {
		s.reportInPlace(r.Node, obstacle)
	}
	return temp, save, err
}

// writesAnotherFile reports whether a node's earlier writers have a file that has lost its name. The
// open cannot share their node, and has to find that out before it truncates anything.
func (s *Table) writesAnotherFile(n *inode.Node, named origin.Attr) (other bool) {
	s.lock.Do(func() { other = len(s.files.WritersLocked(n)) > 1 && !n.Attr().SameFile(named) })
	return other
}

func (s *Table) reportInPlace(n *inode.Node, because string) {
	s.log.Warn("writing in place, so a failed save would not keep the old file", "file", s.paths.Describe(n), "because", because)
}

// obstacleTo says why a rename could not take the place of writing a file, if there is a reason.
func (s *Table) obstacleTo(r request.Request, at inode.Dentry, old origin.Opened) string {
	var hasWriter, hasLock bool
	s.lock.Do(func() {
		hasWriter = len(s.files.WritersLocked(r.Node)) > 1 || s.hasWriterBesidesLocked(r.Node, old.Attr)
		hasLock = s.locks.AnyLocked(r.Node.ID())
	})
	switch {
	case hasWriter:
		return "it is already open for writing"
	case old.Attr.Nlink > 1 && !s.backups.explainsLinks(r.Caller, at, old.Attr):
		return "it has several hard links"
	case hasLock || s.isLocked(r.Caller, old.File):
		return "it is locked"
	}
	return ""
}

// hasWriterBesidesLocked reports whether a file is being written in this mount by a handle that
// is not n's, as it is after a rename elsewhere.
func (s *Table) hasWriterBesidesLocked(n *inode.Node, file origin.Attr) bool {
	for h := range s.files.AllWritersLocked() {
		known := h.Node().Attr()
		if h.Node() != n && !h.IsLeftOverLocked() && known.SameFile(file) && known.Dev == file.Dev {
			return true
		}
	}
	return false
}

// createReplacement makes a temporary file that resembles the old one.
func (s *Table) createReplacement(r request.Request, at inode.Dentry, flags uint32, old origin.Opened) (
	temp origin.Opened, save *Save, obstacle string, err error,
) {
	err = s.WithRoom(func() (err error) {
		temp, save, err = s.temps.create(r, at, flags, origin.Mode{Bits: 0o600}, old)
		return err
	})
	if refusesTempFile(err) {
		return temp, nil, "no temporary file can be made beside it: " + err.Error(), nil
	}
	if err != nil {
		if !errors.Is(err, syscall.EINTR) {
			s.counts.ReportFailedSave(s.paths.Describe(r.Node), causeOf(err), true, "")
		}
		return temp, nil, "", err
	}
	s.lock.Do(func() {
		save.oldInode = s.paths.InodeNumberLocked(r.Node)
		save.oldWasRead = r.Node.WasRead()
	})
	file := tempFile{at: at.Beside(save.tempName), ino: temp.Attr.Ino, noteKey: save.noteKey}
	temp.Attr, err = temp.File.Resemble(r.Origin(), old)
	if err == nil && publish.KeepsRights(temp.Attr, old.Attr) {
		return temp, save, "", nil
	}
	if err == nil {
		obstacle = "a new file could not be given its owner, group and mode"
	}
	temp.File.Close()
	s.temps.remove(r.As, file)
	return origin.Opened{}, nil, obstacle, err
}

// PublishForeign comes before a name is opened for writing without a save. If another mount is saving
// that name, it publishes that save, so that both write to one file as ranks expect to.
func (s *Table) PublishForeign(c request.Caller, at inode.Dentry) {
	if !s.patterns.Match(at.Name) {
		return
	}
	temp := tempFile{at: at.Beside(publish.SaveName(at.Name))}
	attr, err := s.paths.Stat(c, temp.at)
	if err != nil || !isLive(attr) {
		return
	}
	// The saver is about to copy its bytes into a file that is locked, so that is the one to open.
	old, locked, err := s.inspect(c, at)
	if err != nil || locked || old.IsRegular() && !publish.KeepsRights(attr, old) {
		return
	}
	// The saver may have been killed a moment ago, so the old file is in the same doubt as after a save of ours.
	save := newSave(temp.at.Name, "", 0, attr, old)
	save.backedUp = s.backups.make(c, at, old, save)
	temp.ino = attr.Ino
	if s.temps.replace(c, temp, at) != nil {
		s.backups.undo(at)
		return
	}
	s.lock.Do(func() {
		s.backups.publishedLocked(at, save)
		s.NameChangedLocked(at)
	})
}
