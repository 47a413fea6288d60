package cache

import (
	"errors"

	"stagefs/cache/internal/copyfile"
	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
)

// checkAtLeast is how many chunks a check in the background reads even if its reader has closed.
// A file that is only ever opened briefly thus gets checked too, and a look at the header of a
// huge one does not have all of it read.
const checkAtLeast = 64

// Whole offers a read-only descriptor of a complete copy of at least 4 MiB to take, and reports
// whether it was taken. The copy is not evicted while any duplicate or mapping lasts.
//
// Reads through the descriptor are not checked. So a copy is offered only if it was written or
// checked in the life of the present ledger, and has not changed since. Any other is checked in the
// background, for a later call.
func (r *Reader) Whole(take func(fd int) bool) bool {
	if r.version.Size < store.PassthroughSize {
		return false
	}
	v := r.view
	v.load(r.path)
	e := r.enter()
	if e == nil {
		v.mu.Unlock()
		return false
	}
	defer v.release(e)
	if !e.Whole() || e.Unsummed() {
		v.mu.Unlock()
		return false
	}
	file, soundAt := v.fileLocked(e), e.soundAt
	v.mu.Unlock()
	if soundAt == 0 {
		r.startCheck(e, file)
		return false
	}
	taken, err := file.Whole(soundAt, take)
	switch {
	case errors.Is(err, copyfile.ErrUnchecked):
		r.startCheck(e, file)
	case err != nil:
		r.condemn(e, 0, err)
	case taken:
		r.count(r.version.Size)
	}
	return taken
}

// startCheck checks a held, whole entry in the background.
func (r *Reader) startCheck(e *entry, file *copyfile.File) {
	v := r.view
	v.mu.Lock()
	defer v.mu.Unlock()
	if e.use.checking {
		return
	}
	e.use.checking = true
	v.holdLocked(e)
	go func() {
		defer v.release(e)
		err := r.checkAll(e, file)
		if err != nil && !errors.Is(err, copyfile.ErrUnchecked) {
			r.condemn(e, 0, err)
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		e.use.checking = false
	}()
}

// checkAll gives ErrUnchecked if it stops early, or if the file changes meanwhile.
func (r *Reader) checkAll(e *entry, file *copyfile.File) error {
	v := r.view
	read := 0
	for number := range r.version.Chunks() {
		// Checking the first chunk also opens the file, and finds out whether the other checks still hold.
		if number > 0 && file.IsSound(number) {
			continue
		}
		v.mu.Lock()
		chunk := e.chunk(number)
		unwanted := e.broken || v.left || r.entry != e && read >= checkAtLeast
		v.mu.Unlock()
		if unwanted {
			return copyfile.ErrUnchecked
		}
		if err := file.Check(chunk); err != nil {
			return err
		}
		read++
	}
	return v.reportIfSound(e, file)
}

// reportIfSound tells the ledger if this client has written or checked all of a held entry's file.
func (v *view) reportIfSound(e *entry, file *copyfile.File) error {
	ctime, err := file.SoundAt()
	if err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	e.soundAt = ctime
	v.outbox.report.Sound = appendHint(v.outbox.report.Sound, wire.Sound{ID: e.ID, Ctime: ctime})
	v.link.Flush()
	return nil
}
