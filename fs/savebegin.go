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
	return writes && flags&(unix.O_TRUNC|unix.O_EXCL) == unix.O_TRUNC && s.patterns.Match(name)
}

// beginCreating starts the save of a file that the kernel believes is new.
func (s *saver) beginCreating(r request, at dentry, flags uint32, mode origin.Mode) (origin.Opened, *atomicsave.Save, error) {
	if s.config.TTL == 0 && !r.Repeat { // The kernel has only just asked the origin.
		return s.temps.create(r, at, flags, mode, origin.Opened{})
	}
	_, err := s.paths.stat(r.caller, at)
	if err == nil { // The kernel will look again, and open it.
		s.doubtMissing(at)
		s.lock.Do(func() { s.retries.expectLocked(r, at) })
		return origin.Opened{}, nil, origin.ErrChanged
	}
	if !errors.Is(err, syscall.ENOENT) {
		return origin.Opened{}, nil, err
	}
	return s.temps.create(r, at, flags, mode, origin.Opened{})
}

// beginReplacing starts a save over the request's file. Without a save or an error, the file has to
// be written in place.
func (s *saver) beginReplacing(r request, at dentry, flags uint32) (temp origin.Opened, save *atomicsave.Save, err error) {
	old, err := s.paths.open(r.caller, at, int(flags&unix.O_ACCMODE), origin.Mode{})
	if err != nil {
		return temp, nil, err
	}
	defer old.File.Close()
	if !old.Attr.IsRegular() {
		return temp, nil, origin.ErrChanged
	}
	s.backups.removeOf(at)
	obstacle := s.obstacleTo(r, at, old.Attr)
	if obstacle == "" {
		temp, save, obstacle, err = s.createReplacement(r, at, flags, old)
	}
	if obstacle != "" {
		s.log.Warn("writing in place, so a failed save would not keep the old file", "file", s.paths.describe(r.node), "because", obstacle)
	}
	return temp, save, err
}

// obstacleTo says why a rename could not take the place of writing a file, if there is a reason.
func (s *saver) obstacleTo(r request, at dentry, old origin.Attr) (obstacle string) {
	if old.Nlink > 1 && !s.backups.explainsLinks(r.caller, at, old) {
		return "it has several hard links"
	}
	s.lock.Do(func() {
		dir := at.Parent.Attr()
		mayReplace := dir.Mode&unix.S_ISVTX == 0 || r.uid == 0 || r.uid == old.UID || r.uid == dir.UID
		switch {
		case len(r.node.Open.writers) > 1 || s.files.locks.AnyLocked(r.node.ID()):
			obstacle = "it is already open for writing, or locked"
		case !mayReplace:
			obstacle = "it is another user's, in a sticky directory"
		}
	})
	return obstacle
}

// createReplacement makes a temporary file that resembles the old one.
func (s *saver) createReplacement(r request, at dentry, flags uint32, old origin.Opened) (
	temp origin.Opened, save *atomicsave.Save, obstacle string, err error,
) {
	err = s.files.space.forName(func() (err error) {
		temp, save, err = s.temps.create(r, at, flags, origin.Mode{Bits: 0o600}, old)
		return err
	})
	if errors.Is(err, syscall.EACCES) || errors.Is(err, syscall.EPERM) {
		return temp, nil, "its directory takes no new file", nil
	}
	if err != nil {
		if !errors.Is(err, syscall.EINTR) {
			s.counts.reportDiscardedSave(s.paths.describe(r.node), causeOf(err), true)
		}
		return temp, nil, "", err
	}
	s.lock.Do(func() { save.OldInode = s.inodeNumberLocked(r.node) })
	temp.Attr, err = temp.File.Resemble(r.Caller, old)
	if err == nil && keepsRights(temp.Attr, old.Attr) {
		return temp, save, "", nil
	}
	if err == nil {
		obstacle = "a new file could not be given its group"
	}
	temp.File.Close()
	s.temps.remove(r.As, at.Beside(save.TempName))
	return origin.Opened{}, nil, obstacle, err
}

// keepsRights reports whether a replacement that could not be given the old file's group may take its
// place all the same: it has the same owner, and the group has no rights but those of everyone else.
func keepsRights(temp, old origin.Attr) bool {
	groupIsLikeOthers := old.Mode>>3&0o7 == old.Mode&0o7
	return temp.GID == old.GID || temp.UID == old.UID && groupIsLikeOthers
}
