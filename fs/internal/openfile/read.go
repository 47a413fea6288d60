package openfile

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

var (
	errLockLost  = fmt.Errorf("the file's lock was lost when the origin was mounted again: %w", syscall.EIO)
	errPagesLost = fmt.Errorf("pages of a mapping of the file could not be written: %w", syscall.EIO)
	// errTryAgain means that the node has another version or source now.
	errTryAgain = errors.New("try again")
)

// Read is one READ request.
type Read struct {
	Handle uint64
	Thread uint32 // as the kernel numbers it
	Offset int64
	Dest   []byte
}

// readPlan is where one READ is to get its bytes.
type readPlan struct {
	file    *file
	as      *origin.Identity // whoever opened it
	content *cache.Reader    // nil if they must come straight from the origin
	direct  *origin.File
	own     bool // direct is the handle's own descriptor, not the source
	version cache.Version
	verify  bool // the handle also writes, so its copy is served only if the origin's client agrees
	recheck bool // another mount has changed the file, and its attributes are not known yet
	record  bool // the range has to be noted as served
}

// Read fills read.Dest, which falls short only at the end of the file.
func (t *Table) Read(c request.Caller, n *inode.Node, read Read) (size int, err error) {
	t.lock.Do(func() { t.noteRead(t.fileOf(n), read) })
	<-t.cache.Ready()
	for tries := 0; ; tries++ {
		var plan readPlan
		t.lock.Do(func() { plan, err = t.planRead(n, read) })
		if err != nil {
			return 0, err
		}
		c.As = plan.as
		if plan.verify && tries == 0 {
			_, _ = t.Recheck(c.WithStale(true), n) // If that fails, the copy is the best there is.
			continue
		}
		keepsChanging := tries > 2
		if plan.content == nil || keepsChanging {
			size, err = t.readDirect(c, plan, read)
		} else {
			size, err = t.readCached(c, plan, read)
		}
		if plan.record && err == nil {
			t.recordServed(n, plan.version, read.Offset, int64(size))
		}
		if !errors.Is(err, errTryAgain) {
			return size, err
		}
	}
}

// ReadQuickly reads the whole of a small file from a copy that is in memory, or else gives zero.
func (t *Table) ReadQuickly(node uint64, read Read) (size int) {
	var content *cache.Reader
	t.lock.Do(func() {
		n := t.nodes.Get(node)
		if n == nil {
			return
		}
		t.noteRead(t.fileOf(n), read) // Before another worker can take up the read-ahead that follows.
		if read.Offset > 0 || n.Attr().Size > int64(len(read.Dest)) {
			return
		}
		plan, err := t.planRead(n, read)
		if err == nil && !plan.verify && !plan.record {
			content = plan.content
		}
	})
	if content == nil {
		return 0
	}
	return content.ReadIfInMemory(read.Dest)
}

func (t *Table) planRead(n *inode.Node, read Read) (readPlan, error) {
	f, h := t.fileOf(n), t.handles.byID[read.Handle]
	end := read.Offset + int64(len(read.Dest))
	switch {
	case f == nil:
		return readPlan{}, syscall.EBADF
	case t.locks.LostLocked(n.ID(), read.Handle):
		return readPlan{}, errLockLost
	case n.HasMark(pagesLost): // What is there is not what the program wrote, and it has not been told.
		return readPlan{}, errPagesLost
	case f.crossesOldEnd(end):
		return readPlan{}, origin.ErrChanged
	}
	plan := readPlan{
		file: f, as: f.as, content: t.contentOf(f), version: n.Version(),
		own:     h != nil && h.origin != nil && h.Reads(),
		recheck: n.Is(inode.Changed) && !f.state.isWritten() && t.policy.Shared(),
	}
	if plan.own {
		plan.direct = h.origin
		plan.verify = h.direct && plan.content != nil
	} else {
		plan.direct = t.sourceOf(f)
	}
	if plan.content != nil {
		t.listener.ReadLocked(n, read.Offset, int64(len(read.Dest)))
	}
	if h != nil {
		plan.as = h.as
		t.noteRequest(h)
	}
	switch record := t.served[n]; {
	case !t.policy.CachesData() || f.state.isWritten():
	case record == nil && plan.content != nil && plan.content.Complete(): // Any part may be served, as all are held.
		t.nodes.Mark(n, wasServed)
	default:
		plan.record = record == nil || !record.Has(read.Offset, min(end, plan.version.Size))
	}
	return plan, nil
}

func (t *Table) recordServed(n *inode.Node, version cache.Version, off, size int64) {
	t.lock.Do(func() {
		if n.Is(inode.Open) && n.Version() == version {
			t.servedOf(n).Add(off, off+size)
		}
	})
}

func (t *Table) readCached(c request.Caller, plan readPlan, read Read) (int, error) {
	n := plan.file.node
	part := read.Dest[:max(0, min(int64(len(read.Dest)), plan.version.Size-read.Offset))]
	// A spliced reply would save a copy, but nothing could tell whether the file changed on the way.
	err := plan.content.ReadAt(part, read.Offset, t.waiter.GiveUp(c))
	newer, changed := errors.AsType[newerVersion](err)
	switch {
	case changed:
		followed, err := t.follow(c, n, newer.attr, newer.start)
		if !followed {
			return 0, cmp.Or(err, origin.ErrChanged)
		}
		t.kernel.Attr(n.ID())
		return 0, errTryAgain
	case plan.own && (origin.Missing(err) || errors.Is(err, syscall.EACCES)): // The source cannot be opened, but a writer has the file.
		plan.recheck = false
		return t.readDirect(c, plan, read)
	case origin.Missing(err) && t.sourceReplaced(plan):
		return 0, errTryAgain
	case origin.Missing(err):
		t.lock.Do(func() { t.invalidate.NodeLocked(n) })
		return 0, origin.ErrChanged
	}
	return len(part), err
}

// sourceReplaced reports whether a save through the mount has given an open node another file.
func (t *Table) sourceReplaced(plan readPlan) (replaced bool) {
	t.lock.Do(func() { replaced = !plan.own && plan.file.state != closed && plan.file.source != plan.direct })
	return replaced
}

// readDirect reads a file that is being written, or has only just been.
func (t *Table) readDirect(c request.Caller, plan readPlan, read Read) (int, error) {
	f, check := plan.file, origin.Unchecked
	if plan.recheck {
		check = origin.AtServer
	}
	start := t.nodes.Now()
	data, err := plan.direct.Read(c.Origin(), read.Offset, len(read.Dest), check)
	if origin.Missing(err) && t.sourceReplaced(plan) {
		return 0, errTryAgain
	}
	if err != nil {
		return 0, err
	}
	defer data.Free()
	if t.policy.Shared() {
		t.lock.Do(func() {
			t.markPagesStale(f.node)
			f.watch.volatile = f.watch.volatile || !t.nodes.Settled(f.node)
			if plan.recheck {
				t.nodes.Revalidate(f.node, data.After, start)
			}
			t.watch(f)
		})
		t.counters.Miss.Add(int64(len(data.Bytes)))
		t.counters.Fetched.Add(int64(len(data.Bytes)))
	}
	return copy(read.Dest, data.Bytes), nil
}

// FindRegion is lseek with SEEK_DATA or SEEK_HOLE. If the origin cannot say, all of a file counts as data.
func (t *Table) FindRegion(c request.Caller, n *inode.Node, from int64, whence int) (int64, error) {
	var size int64
	var source *origin.File
	t.lock.Do(func() {
		size = n.Attr().Size
		sparse := n.Attr().Blocks*512 < size
		if f := t.fileOf(n); f != nil && n.Is(inode.Named) && (sparse || f.content == nil) {
			source = t.sourceOf(f)
		}
	})
	if from < 0 || from >= size {
		return 0, syscall.ENXIO
	}
	if source != nil {
		found, err := source.FindRegion(c.WithStale(true).Origin(), from, whence)
		if err == nil || errors.Is(err, syscall.ENXIO) {
			return min(found, size), err
		}
	}
	if whence == unix.SEEK_HOLE {
		return size, nil
	}
	return from, nil
}
