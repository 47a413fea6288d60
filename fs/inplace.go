package fs

import (
	"errors"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/atomicsave"
	"stagefs/fs/internal/invalidate"
	"stagefs/internal/origin"
)

// copyIntoPlace ends a save that must not be renamed, or cannot be. It copies what has been written
// into the file that has the name, and moves the save's handles to that file. now describes it, and
// is zero if there is none. The caller holds the name lock.
func (s *saver) copyIntoPlace(c caller, p publication, now origin.Attr) error {
	resume, err := s.holdWrites(c, &p)
	defer resume()
	if err != nil {
		return err
	}
	if p.forLock && !p.hasTempName { // Another mount's lock has done this with the file that both were writing.
		p.save.OldFileEmptied()
	}
	merge := p.save.MergeWith(now, p.forLock)
	if merge == atomicsave.Conflict {
		return errOtherWriter
	}
	targets, err := s.copyTo(c, p, merge)
	defer func() {
		for _, target := range targets {
			target.File.Close()
		}
	}()
	if err != nil {
		return err
	}
	attr, err := s.origin.Stat(c.Caller, origin.Target{File: targets[0].File})
	if err != nil {
		return err
	}
	s.moveHandles(c, p, targets, attr)
	s.temps.remove(c.As, p.temp)
	return nil
}

// holdWrites waits for a save's writes in progress, keeps back later ones, and brings p up to date.
func (s *saver) holdWrites(c caller, p *publication) (resume func(), err error) {
	var save *atomicsave.Save
	err = s.await(c, func() bool {
		save = pendingSaveLocked(p.node)
		if save == nil {
			return true
		}
		save.Copying = true
		p.save = *save
		return !slices.ContainsFunc(p.writers, func(h *handle) bool { return h.writing > 0 })
	})
	if save == nil { // A caller that could not wait for the name lock has discarded it.
		return func() {}, syscall.EIO
	}
	return func() {
		s.lock.Do(func() {
			save.Copying = false
			s.lock.Wake()
		})
	}, err
}

// copyTo writes a save's bytes to its name and syncs them. It opens that file once for each handle.
func (s *saver) copyTo(c caller, p publication, merge atomicsave.Merge) (targets []origin.Opened, err error) {
	// On some origins only a new open gives what has been written.
	source := p.writers[0].origin
	if reader, err := s.origin.Open(c.Caller, origin.Target{File: source}, unix.O_RDONLY, origin.Mode{}); err == nil {
		source = reader.File
		defer source.Close()
	}
	create, mode, length := unix.O_CREAT, origin.Mode{Bits: p.mode}, p.save.Size()
	if merge == atomicsave.Replace {
		create |= unix.O_TRUNC
		length = -1
		s.lock.Do(func() {
			s.saves.update(p.node, func(save *atomicsave.Save) {
				save.Emptied = true
				s.temps.noteLocked(p.node, save)
			})
		})
	}
	for _, h := range p.writers {
		flags := int(h.flags)&^(unix.O_CREAT|unix.O_TRUNC) | create
		target, err := s.paths.open(c, p.at, flags, mode)
		if err != nil {
			return targets, err
		}
		targets = append(targets, target)
		create, mode = 0, origin.Mode{}
	}
	if err := targets[0].File.CopyFrom(c.Caller, source, length); err != nil {
		return targets, err
	}
	return targets, targets[0].File.SyncWrites(c.Caller, false)
}

// moveHandles makes a save's node stand for the file at its name. While the keeper holds neither
// descriptor, a later server opens whichever file the journal names.
func (s *saver) moveHandles(c caller, p publication, targets []origin.Opened, attr origin.Attr) {
	n := p.node
	for i, h := range p.writers {
		s.config.Keeper.Drop(h.key())
		h.origin.Become(targets[i].File)
	}
	s.lock.Do(func() {
		s.files.closeSourceLocked(n)
		s.nodes.Altered(n, attr)
		s.publishedLocked(p)
		s.dropAttrLocked(n)
		for _, h := range p.writers {
			h.held = false
		}
	})
	s.files.holdWriters(c, n)
	s.files.sourceFromWriter(c, n)
	if attr.Size != p.save.Size() {
		s.kernel.Pages(n.ID(), invalidate.NoWait)
	}
}

// refusesRename reports whether an error says that the origin does not rename that file, though it may
// be written. forGood says that it renames none.
func refusesRename(err error) (refuses, forGood bool) {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOSYS, syscall.EOPNOTSUPP, syscall.EXDEV:
		return true, true
	case syscall.EPERM, syscall.EACCES, syscall.EINVAL, syscall.EEXIST, syscall.EBUSY, syscall.ETXTBSY:
		return true, false
	}
	return false, false
}
