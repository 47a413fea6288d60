package fs

import (
	"cmp"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// reads answers the requests that read an open file.
type reads struct {
	*core
	files    *openFiles
	versions *versions
	observer *observer
}

// readPlan is where one READ is to get its bytes.
type readPlan struct {
	content *cache.Reader // nil if they must come straight from the origin
	direct  *origin.File
	own     bool // direct is the handle's own descriptor, not the source
	version cache.Version
	verify  bool // the handle also writes, so its copy is served only if the origin's client agrees
	recheck bool // another mount has changed the file, and its attributes are not known yet
	record  bool // the range has to be noted as served
}

func (rd *reads) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (result fuse.ReadResult, code fuse.Status) {
	code = rd.serve(&in.InHeader, func(r request) error {
		rd.lock.Do(func() { rd.versions.noteReadLocked(r.node, in) })
		n, err := rd.read(r, in.Fh, buf, int64(in.Offset))
		if err == nil {
			result = fuse.ReadResultData(buf[:n])
		}
		return err
	})
	return result, code
}

// errTryAgain means that the node has another version or source now.
var errTryAgain = errors.New("try again")

// read fills buf, which falls short only at the end of the file.
func (rd *reads) read(r request, fh uint64, buf []byte, off int64) (n int, err error) {
	<-rd.cache.Ready()
	for tries := 0; ; tries++ {
		var plan readPlan
		rd.lock.Do(func() { plan, err = rd.planLocked(&r, fh, off, int64(len(buf))) })
		if err != nil {
			return 0, err
		}
		if plan.verify && tries == 0 {
			_, _ = rd.versions.recheck(r.allowStale(true), r.node) // If that fails, the copy is the best there is.
			continue
		}
		keepsChanging := tries > 2
		if plan.content == nil || keepsChanging {
			n, err = rd.readDirect(r, plan, buf, off)
		} else {
			n, err = rd.readCached(r, plan, buf, off)
		}
		if plan.record && err == nil {
			rd.recordServed(r.node, plan.version, off, int64(n))
		}
		if !errors.Is(err, errTryAgain) {
			return n, err
		}
	}
}

// planLocked also makes the request act as whoever opened the file.
func (rd *reads) planLocked(r *request, fh uint64, off, size int64) (readPlan, error) {
	n, h := r.node, rd.files.handles.byID[fh]
	f := n.Open
	switch {
	case f == nil:
		return readPlan{}, syscall.EBADF
	case rd.files.locks.LostLocked(n.ID(), fh):
		return readPlan{}, syscall.EIO
	case n.Is(inode.PagesLost): // What is there is not what the program wrote, and it has not been told.
		return readPlan{}, syscall.EIO
	case crossesOldEndLocked(n, off+size):
		return readPlan{}, origin.ErrChanged
	}
	plan := readPlan{
		content: rd.files.contentLocked(n), version: versionOf(n.Attr()),
		own:     h != nil && h.origin != nil && h.reads(),
		recheck: n.Is(inode.Changed) && !f.written && rd.policy.Shared(),
	}
	if plan.own {
		plan.direct = h.origin
		plan.verify = h.direct && plan.content != nil
	} else {
		plan.direct = rd.files.sourceLocked(n)
	}
	if plan.content != nil {
		rd.observer.readLocked(n, off, size)
	}
	r.As = f.as
	if h != nil {
		r.As = h.as
		rd.files.noteRequestLocked(h)
	}
	switch record := n.ServedRecord(); {
	case !rd.policy.CachesData() || f.written:
	case record == nil && plan.content != nil && plan.content.Complete(): // Any part may be served, as all are held.
		rd.nodes.Set(n, inode.Served)
	default:
		plan.record = record == nil || !record.Has(off, min(off+size, plan.version.Size))
	}
	return plan, nil
}

func (rd *reads) recordServed(n *node, version cache.Version, off, size int64) {
	rd.lock.Do(func() {
		if versionOf(n.Attr()) == version {
			rd.files.servedLocked(n).Add(off, off+size)
		}
	})
}

func (rd *reads) readCached(r request, plan readPlan, buf []byte, off int64) (int, error) {
	n := r.node
	part := buf[:max(0, min(int64(len(buf)), plan.version.Size-off))]
	// A spliced reply would save a copy, but nothing could tell whether the file changed on the way.
	err := plan.content.ReadAt(part, off, rd.giveUp(r.caller))
	newer, changed := errors.AsType[newerVersion](err)
	switch {
	case changed:
		followed, err := rd.versions.follow(r.caller, n, newer.attr, newer.start)
		if !followed {
			return 0, cmp.Or(err, origin.ErrChanged)
		}
		rd.kernel.Attr(n.ID())
		return 0, errTryAgain
	case plan.own && (origin.Missing(err) || errors.Is(err, syscall.EACCES)): // The source cannot be opened, but a writer has the file.
		plan.recheck = false
		return rd.readDirect(r, plan, buf, off)
	case origin.Missing(err) && rd.sourceReplaced(n, plan):
		return 0, errTryAgain
	case origin.Missing(err):
		rd.lock.Do(func() { rd.invalidateLocked(n) })
		return 0, origin.ErrChanged
	}
	return len(part), err
}

// sourceReplaced reports whether a save through the mount has given an open node another file.
func (rd *reads) sourceReplaced(n *node, plan readPlan) (replaced bool) {
	rd.lock.Do(func() { replaced = !plan.own && n.Open != nil && n.Open.source != plan.direct })
	return replaced
}

// readDirect reads a file that is being written, or has only just been.
func (rd *reads) readDirect(r request, plan readPlan, buf []byte, off int64) (int, error) {
	n, check := r.node, origin.Unchecked
	if plan.recheck {
		check = origin.AtServer
	}
	start := rd.nodes.Now()
	data, err := plan.direct.Read(r.Caller, off, len(buf), check)
	if origin.Missing(err) && rd.sourceReplaced(n, plan) {
		return 0, errTryAgain
	}
	if err != nil {
		return 0, err
	}
	defer data.Free()
	if rd.policy.Shared() {
		rd.lock.Do(func() {
			rd.files.markPagesStaleLocked(n)
			if n.Open != nil && !rd.nodes.Settled(n) {
				n.Open.watch.volatile = true
			}
			if plan.recheck {
				rd.nodes.Revalidate(n, data.After, start)
			}
			rd.versions.watchLocked(n)
		})
		rd.counts.Miss.Add(int64(len(data.Bytes)))
		rd.counts.Fetched.Add(int64(len(data.Bytes)))
	}
	return copy(buf, data.Bytes), nil
}

// Lseek finds holes on the origin. Without it, all of a file counts as data.
func (rd *reads) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	return rd.serve(&in.InHeader, func(r request) error {
		if err := rd.versions.refresh(r.caller, r.node); err != nil {
			return err
		}
		found, err := rd.seek(r, int64(in.Offset), int(in.Whence))
		out.Offset = uint64(found)
		return err
	})
}

func (rd *reads) seek(r request, from int64, whence int) (int64, error) {
	n := r.node
	var size int64
	var sparse bool
	rd.lock.Do(func() {
		size = n.Attr().Size
		sparse = n.Attr().Blocks*512 < size
	})
	if from < 0 || from >= size {
		return 0, syscall.ENXIO
	}
	var file *origin.File
	rd.lock.Do(func() {
		if n.Open != nil && n.Is(inode.Named) && (sparse || n.Open.content == nil) {
			file = rd.files.sourceLocked(n)
		}
	})
	if file != nil {
		found, err := file.FindRegion(r.allowStale(true).Caller, from, whence)
		if err == nil || errors.Is(err, syscall.ENXIO) {
			return min(found, size), err
		}
	}
	if whence == unix.SEEK_HOLE {
		return size, nil
	}
	return from, nil
}
