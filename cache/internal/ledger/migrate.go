package ledger

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

var errTouched = errors.New("it was changed by another program")

// startMigration computes the checksums of format 1's copies in the background. Until then such a
// copy is served as format 1 served it, on its stamp and ctime. Each record tells its own format,
// so the work can stop anywhere, and the next ledger does the rest.
func (j *janitor) startMigration(loaded *loader) {
	l := j.ledger
	l.lock()
	partial := slices.DeleteFunc(loaded.partial, func(id uint64) bool { return l.table.unsummedByID(id) == nil })
	l.unlock()
	whole := loaded.unsummed
	if len(partial)+len(whole) == 0 {
		return
	}
	partialDone := make(chan struct{})
	j.running.Go(func() {
		buffer := make([]byte, store.ChunkSize)
		l.migrate(partial, buffer)
		close(partialDone)
		l.migrate(whole, buffer)
	})
	select {
	case <-partialDone:
	case <-time.After(migrationHeadStart):
	}
}

// unsummedByID returns the entry with an id if it is listed and lacks its checksums, or else nil.
func (t *table) unsummedByID(id uint64) *entry {
	if e := t.listedByID(id); e != nil && e.content().Unsummed() {
		return e
	}
	return nil
}

func (l *Ledger) migrate(ids []uint64, buffer []byte) {
	for _, id := range ids {
		if l.isClosing() {
			return
		}
		var old store.Record // An unsummed copy never changes, so its memory can be shared.
		l.lock()
		if e := l.table.unsummedByID(id); e != nil {
			old = e.record()
		}
		l.unlock()
		if old.Path == "" {
			continue
		}
		summed, err := l.sum(&old.Copy, buffer)
		if errors.Is(err, ErrClosed) {
			return
		}
		l.lock()
		e := l.table.unsummedByID(id)
		wanted := e != nil && !e.leaving && !store.Transient(err)
		if wanted && err == nil {
			e.setContent(summed)
			l.table.markUnsaved(e)
			l.announceLocked(e, nil)
		} else if wanted {
			l.condemnLocked(e)
		}
		l.unlock()
		if wanted && err != nil {
			l.options.Log.Warn("a cached copy is damaged, so the origin is read", "file", old.Path, "cause", err)
		}
	}
}

// sum reads an unsummed copy, and returns it with checksums.
func (l *Ledger) sum(old *store.Copy, buffer []byte) (store.Copy, error) {
	summed := store.Copy{ID: old.ID, Version: old.Version}
	fd, err := l.dir.OpenFile(old.ID, unix.O_RDONLY)
	if err != nil {
		return summed, err
	}
	defer unix.Close(fd)
	for chunk := range old.Chunks() {
		if l.isClosing() {
			return summed, ErrClosed
		}
		data := buffer[:old.Version.ChunkLength(chunk)]
		if err := store.ReadFull(fd, data, chunk*store.ChunkSize); err != nil {
			return summed, err
		}
		summed.Add(chunk, store.Checksum(data))
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return summed, err
	}
	if !store.Untouched(&st, old.ID, old.UnsummedCtime) {
		return summed, errTouched
	}
	return summed, nil
}
