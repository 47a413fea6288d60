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
	if p.forLock && !p.hasTempName { // Another mount's lock has done this with the file that both were writing.
		p.save.oldFileEmptied()
	}
	how := p.save.mergeWith(now, p.forLock)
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
	s.files.MoveWriters(c, p.writers, targets, attr, func() { s.publishedLocked(p) })
	if attr.Size != p.save.size {
		s.files.DropPages(p.node, device.NoWait)
	}
	s.temps.remove(c.As, p.temp)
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
	create, mode, length := unix.O_CREAT, origin.Mode{Bits: p.mode}, p.save.size
	if how == mergeReplace {
		create |= unix.O_TRUNC
		length = -1
		s.lock.Do(func() {
			s.saves.update(p.node, func(save *Save) {
				save.emptied = true
				s.noteLocked(p.node, save)
			})
		})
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
	if err := targets[0].File.CopyFrom(c.Origin(), source, length); err != nil {
		return targets, err
	}
	return targets, targets[0].File.SyncWrites(c.Origin(), false)
}
