package fs

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/atomicsave"
	"stagefs/internal/origin"
)

// starts reports whether opening a name with those flags starts a save. Only O_TRUNC does: MPI-IO and
// lock files never use it, and need their file to be visible at once.
func (s *saver) starts(name string, flags uint32) bool {
	writes := flags&unix.O_ACCMODE != unix.O_RDONLY
	return writes && flags&(unix.O_TRUNC|unix.O_EXCL) == unix.O_TRUNC && s.patterns.Match(name) && !s.cannotRename.Load()
}

// beginCreating starts the save of a file that the kernel believes is new. Without a save or an error,
// the file has to be written in place.
func (s *saver) beginCreating(r request, at dentry, flags uint32, mode origin.Mode) (origin.Opened, *atomicsave.Save, error) {
	if kernelJustAsked := s.config.TTL == 0 && !r.Repeat; !kernelJustAsked {
		_, err := s.paths.stat(r.caller, at)
		if err == nil { // The kernel will look again, and open it.
			s.doubtMissing(at)
			s.lock.Do(func() { s.retries.expectLocked(r, at) })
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

// beginReplacing starts a save over the request's file. Without a save or an error, the file has to
// be written in place.
func (s *saver) beginReplacing(r request, at dentry, flags uint32) (temp origin.Opened, save *atomicsave.Save, err error) {
	old, err := s.paths.open(r.caller, at, int(flags&unix.O_ACCMODE), origin.Mode{})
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
	s.backups.supersede(at)
	obstacle := s.obstacleTo(r, at, old)
	if obstacle == "" {
		temp, save, obstacle, err = s.createReplacement(r, at, flags, old)
	}
	if obstacle != "" {
		s.reportInPlace(r.node, obstacle)
	}
	return temp, save, err
}

func (s *saver) reportInPlace(n *node, because string) {
	s.log.Warn("writing in place, so a failed save would not keep the old file", "file", s.paths.describe(n), "because", because)
}

// obstacleTo says why a rename could not take the place of writing a file, if there is a reason.
func (s *saver) obstacleTo(r request, at dentry, old origin.Opened) string {
	var hasWriter, hasLock bool
	s.lock.Do(func() {
		hasWriter = len(r.node.Open.writers) > 1 || s.hasWriterBesidesLocked(r.node, old.Attr)
		hasLock = s.files.locks.AnyLocked(r.node.ID())
	})
	switch {
	case hasWriter:
		return "it is already open for writing"
	case old.Attr.Nlink > 1 && !s.backups.explainsLinks(r.caller, at, old.Attr):
		return "it has several hard links"
	case hasLock || s.isLocked(r.caller, old.File):
		return "it is locked"
	}
	return ""
}

// hasWriterBesidesLocked reports whether a file is being written in this mount by a handle that
// is not n's, as it is after a rename elsewhere.
func (s *saver) hasWriterBesidesLocked(n *node, file origin.Attr) bool {
	for h := range s.files.handles.writers {
		known := h.node.Attr()
		if h.node != n && !h.leftOver && known.SameFile(file) && known.Dev == file.Dev {
			return true
		}
	}
	return false
}

// createReplacement makes a temporary file that resembles the old one.
func (s *saver) createReplacement(r request, at dentry, flags uint32, old origin.Opened) (
	temp origin.Opened, save *atomicsave.Save, obstacle string, err error,
) {
	err = s.files.space.forName(func() (err error) {
		temp, save, err = s.temps.create(r, at, flags, origin.Mode{Bits: 0o600}, old)
		return err
	})
	if refusesTempFile(err) {
		return temp, nil, "no temporary file can be made beside it: " + err.Error(), nil
	}
	if err != nil {
		if !errors.Is(err, syscall.EINTR) {
			s.counts.reportFailedSave(s.paths.describe(r.node), causeOf(err), true, "")
		}
		return temp, nil, "", err
	}
	s.lock.Do(func() {
		save.OldInode = s.inodeNumberLocked(r.node)
		save.OldWasRead = r.node.WasRead()
	})
	file := tempFile{at: at.Beside(save.TempName), ino: temp.Attr.Ino, noteKey: save.NoteKey}
	temp.Attr, err = temp.File.Resemble(r.Caller, old)
	if err == nil && keepsRights(temp.Attr, old.Attr) {
		return temp, save, "", nil
	}
	if err == nil {
		obstacle = "a new file could not be given its owner, group and mode"
	}
	temp.File.Close()
	s.temps.remove(r.As, file)
	return origin.Opened{}, nil, obstacle, err
}

// keepsRights reports whether a new file gives everyone what the old one did. Its group may differ
// if that has no rights but those of everyone else, as after a chown of the owner alone.
func keepsRights(temp, old origin.Attr) bool {
	groupIsLikeOthers := old.Mode>>3&0o7 == old.Mode&0o7
	return temp.UID == old.UID && temp.Mode&0o777 == old.Mode&0o777 && (temp.GID == old.GID || groupIsLikeOthers)
}

// publishForeign comes before a name is opened for writing without a save. If another mount is saving
// that name, it publishes that save, so that both write to one file as ranks expect to.
func (s *saver) publishForeign(c caller, at dentry) {
	if !s.patterns.Match(at.Name) {
		return
	}
	temp := tempFile{at: at.Beside(atomicsave.TempName(at.Name))}
	attr, err := s.paths.stat(c, temp.at)
	if err != nil || !atomicsave.IsLive(attr) {
		return
	}
	// The saver is about to copy its bytes into a file that is locked, so that is the one to open.
	old, locked, err := s.inspect(c, at)
	if err != nil || locked || old.IsRegular() && !keepsRights(attr, old) {
		return
	}
	// The saver may have been killed a moment ago, so the old file is in the same doubt as after a save of ours.
	save := atomicsave.New(temp.at.Name, "", 0, attr, old)
	save.BackedUp = s.backups.make(c, at, old, save)
	temp.ino = attr.Ino
	if s.temps.rename(c, temp, at, 0) != nil {
		s.backups.undo(at)
		return
	}
	s.lock.Do(func() {
		s.backups.publishedLocked(at, save)
		s.neighbours.nameChangedLocked(at)
	})
}
