package ledger

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/index"
	"stagefs/cache/internal/store"
)

const (
	// maxSyncs is the most small or partial files that a durable save syncs. Past it they are all left
	// to the kernel's writeback, since syncing the whole disk would flush every job's scratch.
	maxSyncs = 32
	// bbolt keeps a whole transaction in memory.
	batchSize = 20_000
)

type saveOptions struct {
	tidy    bool // the index will name every file and block
	durable bool // sync the files that periodic saves leave to the kernel
}

// Save puts what has been cached so far into the index.
func (l *Ledger) Save() {
	j := l.janitor
	j.upkeep.Lock()
	defer j.upkeep.Unlock()
	j.save(saveOptions{durable: true})
}

// save brings the index up to date.
//
// A record may reach the disk before its file's data: after a power cut the checksums tell. A copy
// that can go to passthrough is synced all the same. Its reads are not checked, so a writeback
// that fails has to be noticed here.
func (j *janitor) save(options saveOptions) {
	if j.index == nil || j.outgrown {
		return
	}
	updates, large := j.collect()
	for _, update := range large {
		if j.sync(update.ID) {
			updates = append(updates, update)
		} else {
			options.tidy = false
		}
	}
	if options.durable {
		j.syncTheRest()
	}
	if len(updates) == 0 && !options.tidy {
		return
	}
	slices.SortFunc(updates, func(a, b index.Update) int { return cmp.Compare(a.ID, b.ID) })
	for last := false; !last; {
		batch := updates[:min(len(updates), batchSize)]
		updates = updates[len(batch):]
		last = len(updates) == 0
		err := j.index.Write(batch, options.tidy && last)
		if errors.Is(err, unix.EFBIG) {
			j.outgrown = true
			j.ledger.setFault(errOutgrown)
			return
		}
		if err != nil {
			j.ledger.options.Log.Debug("cannot write the index", "cause", err)
			j.dropIndex()
			return
		}
	}
}

// collect encodes what has changed. The records of large whole copies come apart from the rest.
func (j *janitor) collect() (updates, large []index.Update) {
	l := j.ledger
	l.lock()
	defer l.unlock()
	t := l.table
	unsaved, removed := t.unsaved, t.removed
	t.unsaved, t.removed = map[uint64]struct{}{}, nil
	for id := range paced(l, maps.Keys(unsaved)) {
		e := t.listedByID(id)
		if e == nil {
			continue
		}
		record := e.record()
		update := index.Update{ID: e.id, Value: record.Encode()}
		if record.Copy.Whole() && record.Copy.Version.Size >= store.PassthroughSize {
			large = append(large, update)
			continue
		}
		updates = append(updates, update)
		if len(j.unsynced) <= maxSyncs && !slices.Contains(j.unsynced, e.id) {
			j.unsynced = append(j.unsynced, e.id)
		}
	}
	for id := range paced(l, slices.Values(removed)) {
		updates = append(updates, index.Update{ID: id})
	}
	return updates, large
}

// sync makes an entry's file durable, and reports whether it is.
func (j *janitor) sync(id uint64) bool {
	l := j.ledger
	err := syncFile(&l.dir, id)
	if err == nil {
		return true
	}
	l.lock()
	switch e := l.table.byID(id); {
	case e == nil:
	case store.Transient(err):
		l.table.markUnsaved(e)
	default:
		l.condemnLocked(e) // Pages that could not be written will read as zeros once they leave memory.
	}
	l.unlock()
	if !store.Transient(err) && !errors.Is(err, unix.ENOENT) {
		l.setFault(err)
	}
	return false
}

func (j *janitor) syncTheRest() {
	if len(j.unsynced) <= maxSyncs {
		for _, id := range j.unsynced {
			_ = syncFile(&j.ledger.dir, id)
		}
	}
	j.unsynced = nil
}

func syncFile(dir *store.Dir, id uint64) error {
	fd, err := dir.OpenFile(id, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fsync(fd)
}

// dropIndex gives up on the index file, for rebuildIndex to replace.
func (j *janitor) dropIndex() {
	if j.index != nil {
		j.index.Close()
		j.index = nil
	}
}

// rebuildIndex starts an empty index, for the next save to fill from memory.
func (j *janitor) rebuildIndex() error {
	l := j.ledger
	err := l.dir.With(func(dir int) error {
		err := unix.Unlinkat(dir, index.FileName, 0)
		if err == nil || errors.Is(err, unix.ENOENT) {
			j.index, err = index.Open(dir)
		}
		return err
	})
	if err != nil {
		return err
	}
	l.lock()
	defer l.unlock()
	l.table.removed = nil
	for e := range l.underLocked("/") {
		l.table.markUnsaved(e)
	}
	return nil
}
