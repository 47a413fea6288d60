package ledger

import (
	"errors"
	"slices"
	"strconv"

	"github.com/bits-and-blooms/bitset"
	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

// inspectPartials deals with chunks that were written after the index was, and with format 1's
// partial copies, whose records have no ctime.
func (d *loader) inspectPartials(dir *store.Dir) {
	for _, id := range d.partial {
		if e := d.table.listedByID(id); e != nil {
			d.inspectPartial(dir, e)
		}
	}
}

func (d *loader) inspectPartial(dir *store.Dir, e *entry) {
	content := e.content()
	needsCtime := content.Unsummed() && content.UnsummedCtime == 0
	if d.tidy && !needsCtime {
		return
	}
	defer func() { e.setContent(content) }()
	st, err := dir.Stat(store.FileName(e.id))
	if needsCtime {
		// A daemon that ended tidily wrote its index last, so any later change is another program's.
		changedLater := d.tidy && st.Ctim.Nano() > d.written
		if !changedLater {
			content.UnsummedCtime = st.Ctim.Nano()
		}
		d.table.markUnsaved(e)
	}
	if err != nil || content.Unsummed() && !store.Untouched(&st, e.id, content.UnsummedCtime) {
		d.table.unlist(e)
		return
	}
	excess := st.Blocks*512 - d.table.yield(e).Bytes
	if excess > 0 && trim(dir, &content) != nil {
		d.table.addWaste(e, excess)
	} else if excess > 0 {
		d.table.markUnsaved(e)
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
	var seen bitset.BitSet // by slot
	l.unlock()
	complete := true
	for shelf := range uint64(store.Shelves) {
		names, err := l.dir.Names(store.ShelfName(shelf))
		complete = complete && !store.Transient(err)
		var unknown []uint64
		l.lock()
		for name := range paced(l, slices.Values(names)) {
			id, err := strconv.ParseUint(name, 16, 64)
			if e := l.table.byID(id); e != nil {
				seen.Set(uint(e.slot))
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
	for e := range l.underLocked("/") {
		hasFile := seen.Test(uint(e.slot))
		if complete && !hasFile && e.id <= newest && e.holds == 0 {
			l.condemnLocked(e)
		}
	}
}

func (j *janitor) addStray(id uint64) {
	l := j.ledger
	st, err := l.dir.Stat(store.FileName(id))
	l.lock()
	defer l.unlock()
	if err == nil && l.table.byID(id) == nil {
		l.table.addStray(id, st.Blocks*512)
	}
}
