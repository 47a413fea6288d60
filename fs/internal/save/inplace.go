package save

import (
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// copyIntoPlace ends a save that must not be renamed, or cannot be. It copies what has been written
// into the file that has the name, and moves the save's handles to that file. now describes it, and
// is zero if there is none. The caller holds the name lock.
func (s *Table) copyIntoPlace(c request.Caller, p publication, now origin.Attr) error {
	resume, err := s.holdWrites(c, &p)
	defer resume()
	if err != nil {
		return err
	}
	if p.occasion == forLock && !p.hasTempName { // Another mount's lock has done this with the file that both were writing.
		p.save.oldFileEmptied()
	}
	how := p.save.mergeWith(now, p.occasion)
	if how == mergeConflict {
		return errOtherWriter
	}
	targets, err := s.copyTo(c, p, how)
	defer func() {
		for _, target := range targets {
			target.File.Close()
		}
	}()
	if err != nil {
		return err
	}
	attr, err := s.origin.Stat(c.Origin(), origin.Target{File: targets[0].File})
	if err != nil {
		return err
	}
	// Until the temporary name is gone, a mount that shares the file can still publish it.
	s.temps.remove(c.As, p.temp)
	if s.leadsTo(c, p.at, p.temp.ino) {
		s.lock.Do(func() { s.publishedLocked(p) })
		return nil
	}
	s.files.MoveWriters(c, p.writers, targets, attr, func() { s.publishedLocked(p) })
	if attr.Size != p.save.size {
		s.files.DropPages(p.node, device.NoWait)
	}
	return nil
}

// holdWrites waits for a save's writes in progress, keeps back later ones, and brings p up to date.
func (s *Table) holdWrites(c request.Caller, p *publication) (resume func(), err error) {
	resume, err = s.files.HoldWrites(c, p.writers[0])
	s.lock.Do(func() {
		if save := s.saves.of(p.node); save != nil {
			p.save = *save
		} else {
			err = errDiscarded
		}
	})
	return resume, err
}

// copyTo writes a save's bytes to its name and syncs them. It opens that file once for each handle.
func (s *Table) copyTo(c request.Caller, p publication, how merge) (targets []origin.Opened, err error) {
	// On some origins only a new open gives what has been written.
	source := p.writers[0].Origin()
	if reader, err := s.origin.Open(c.Origin(), origin.Target{File: source}, unix.O_RDONLY, origin.Mode{}); err == nil {
		source = reader.File
		defer source.Close()
	}
	length := p.save.size
	if how == mergeReplace {
		length = -1
		s.lock.Do(func() {
			s.saves.update(p.node, func(save *Save) {
				save.emptied = true
				s.noteLocked(p.node, save)
			})
		})
	}
	// A mount that shares the save may give it this name at any moment, and O_TRUNC would then empty the
	// only copy. But an object store, which cannot rename, opens a file for writing in no other way.
	create, mode := unix.O_CREAT, origin.Mode{Bits: p.mode}
	if how == mergeReplace && !p.mayRename {
		create |= unix.O_TRUNC
	}
	for _, h := range p.writers {
		flags := int(h.Flags())&^(unix.O_CREAT|unix.O_TRUNC) | create
		target, err := s.paths.Open(c, p.at, flags, mode)
		if err != nil {
			return targets, err
		}
		targets = append(targets, target)
		create, mode = 0, origin.Mode{}
	}
	// This asks by name, since an origin that opens by path can give the new file with the old one's number.
	if s.leadsTo(c, p.at, p.temp.ino) {
		return targets, nil
	}
	target := targets[0]
	if how == mergeReplace && p.mayRename {
		if _, err := s.origin.SetAttr(c.Origin(), origin.Target{File: target.File}, origin.Change{Size: new(int64(0))}); err != nil {
			return targets, err
		}
	}
	if err := target.File.CopyFrom(c.Origin(), source, length); err != nil {
		return targets, err
	}
	return targets, target.File.SyncWrites(c.Origin(), false)
}
