package ledger

import (
	"errors"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

// inspectPartials deals with chunks that were written after the index was, and with format 1's
// partial copies, whose records have no ctime.
func (d *loader) inspectPartials(dir *store.Dir) {
	for _, it := range d.partial {
		e := &it.Value
		needsCtime := e.Unsummed() && e.UnsummedCtime == 0
		if e.unlisted || d.tidy && !needsCtime {
			continue
		}
		st, err := dir.Stat(store.FileName(e.ID))
		if needsCtime {
			// A daemon that ended tidily wrote its index last, so any later change is another program's.
			changedLater := d.tidy && st.Ctim.Nano() > d.written
			if !changedLater {
				e.UnsummedCtime = st.Ctim.Nano()
			}
			d.table.markUnsaved(it)
		}
		if err != nil || e.Unsummed() && !store.Untouched(&st, e.ID, e.UnsummedCtime) {
			d.table.unlist(it)
			continue
		}
		excess := st.Blocks*512 - d.table.yield(it).bytes
		if excess > 0 && trim(dir, &e.Copy) != nil {
			d.table.addWaste(it, excess)
		} else if excess > 0 {
			d.table.markUnsaved(it)
		}
	}
}

// trim frees every range of a file that is not a present chunk. It refuses while the file is open
// elsewhere: a server that outlived the last ledger may be reading or writing those chunks.
func trim(dir *store.Dir, content *store.Copy) error {
	fd, err := dir.OpenFile(content.ID, unix.O_RDWR)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := store.LeaseIfIdle(fd); err != nil {
		return err
	}
	var failures []error
	gap := int64(0)
	for chunk := range content.Chunks() {
		if gap < chunk {
			const punch = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
			failures = append(failures, unix.Fallocate(fd, punch, gap*store.ChunkSize, (chunk-gap)*store.ChunkSize))
		}
		gap = chunk + 1
	}
	// Truncating also frees what was allocated past the end.
	failures = append(failures, unix.Ftruncate(fd, min(gap*store.ChunkSize, content.Version.Size)))
	failures = append(failures, store.Restamp(fd, content.ID))
	if content.Unsummed() {
		var st unix.Stat_t
		failures = append(failures, unix.Fstat(fd, &st))
		content.UnsummedCtime = st.Ctim.Nano()
	}
	return errors.Join(failures...)
}

// matchFiles charges for the files that have no entry until they are removed, and drops the idle
// entries that have no file.
func (j *janitor) matchFiles() {
	l := j.ledger
	l.lock()
	newest := l.table.lastID
	seen := make(map[uint64]struct{}, l.table.ids.Len())
	l.unlock()
	complete := true
	for shelf := range uint64(store.Shelves) {
		names, err := l.dir.Names(store.ShelfName(shelf))
		complete = complete && !store.Transient(err)
		var unknown []uint64
		l.lock()
		for name := range paced(l, slices.Values(names)) {
			id, err := strconv.ParseUint(name, 16, 64)
			if l.table.ids.Get(id) != nil {
				seen[id] = struct{}{}
			} else if err == nil {
				unknown = append(unknown, id)
			}
		}
		l.unlock()
		for _, id := range unknown {
			j.addStray(id)
		}
	}
	l.lock()
	defer l.unlock()
	for it := range l.underLocked("/") {
		e := &it.Value
		_, hasFile := seen[e.ID]
		if complete && !hasFile && e.ID <= newest && e.holds == 0 {
			l.condemnLocked(it)
		}
	}
}

func (j *janitor) addStray(id uint64) {
	l := j.ledger
	st, err := l.dir.Stat(store.FileName(id))
	l.lock()
	defer l.unlock()
	if err == nil && l.table.ids.Get(id) == nil {
		l.table.addStray(id, st.Blocks*512)
	}
}
