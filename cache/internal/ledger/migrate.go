package ledger

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

// migrationHeadStart is how long the start waits for the partial copies of format 1, which cannot
// be filled further until they have checksums.
const migrationHeadStart = time.Second

var errTouched = errors.New("it was changed by another program")

// startMigration computes the checksums of format 1's copies in the background. Until then such a
// copy is served as format 1 served it, on its stamp and ctime. Each record tells its own format,
// so the work can stop anywhere, and the next ledger does the rest.
func (j *janitor) startMigration(loaded *loader) {
	l := j.ledger
	l.lock()
	partial := slices.DeleteFunc(loaded.partial, func(it *item) bool { return !it.Value.Unsummed() })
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

func (l *Ledger) migrate(items []*item, buffer []byte) {
	for _, it := range items {
		if l.isClosing() {
			return
		}
		l.lock()
		old := it.Value.Copy // An unsummed copy never changes, so its memory can be shared.
		wanted := !it.Value.unlisted && l.table.contains(it)
		l.unlock()
		if !wanted {
			continue
		}
		summed, err := l.sum(&old, buffer)
		if errors.Is(err, errClosed) {
			return
		}
		l.lock()
		wanted = !it.Value.unlisted && !it.Value.leaving && l.table.contains(it) && !store.Transient(err)
		if wanted && err == nil {
			it.Value.Copy = summed
			l.table.markUnsaved(it)
			l.announceLocked(it, nil)
		} else if wanted {
			l.condemnLocked(it)
		}
		l.unlock()
		if wanted && err != nil {
			l.options.Log.Warn("a cached copy is damaged, so the origin is read", "file", it.Value.path(), "cause", err)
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
			return summed, errClosed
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
