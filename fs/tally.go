package fs

import (
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/usage"
	"stagefs/internal/service/control"
)

// tallied is a handler that tells a [usage.Tally] of each request, once it has the answer.
type tallied struct {
	*handler
	tally     *usage.Tally
	began     time.Time
	roundTrip atomic.Int64
}

// Usage is for a mount that has ended. It is nil if none was asked for, or if an earlier server had a part of it.
func (m *Mount) Usage() *control.Usage {
	t := m.tallied
	if t == nil || t.counts.Inherited() {
		return nil
	}
	report := t.tally.Report()
	report.RoundTrip, report.Rate = time.Duration(t.roundTrip.Load()), t.origin.Speed.Rate()
	return &report
}

// measureOrigin comes before the job's requests and the prefetching, which would make the calls queue.
func (t *tallied) measureOrigin() {
	trip, _ := t.origin.RoundTrip(t.self.Origin())
	t.roundTrip.Store(int64(trip))
}

// requestOf is for a request that began at start and has just been answered.
func requestOf(in *fuse.InHeader, start time.Time) usage.Request {
	return usage.Request{Thread: in.Pid, Start: start, Took: time.Since(start), Dir: "."}
}

// describe is requestOf for a request that is booked with its node's directory.
func (t *tallied) describe(in *fuse.InHeader, start time.Time) usage.Request {
	r := requestOf(in, start)
	t.lock.Do(func() {
		n := t.nodes.Get(in.NodeId)
		if n == nil {
			return
		}
		r.Dir = directoryOf(n)
		r.Trusted = t.nodes.TTLAt(r.Dir) > 0
		r.Live = n.Attr().Ctime > t.began.UnixNano()
	})
	return r
}

func (t *tallied) fileWithID(id uint64) (file usage.File) {
	t.lock.Do(func() {
		if n := t.nodes.Get(id); n != nil {
			file = usage.File{ID: n.ID(), Size: n.Attr().Size}
		}
	})
	return file
}

// directoryOf is the path of a directory, or of the one that holds a file. A removed one counts as its parent.
func directoryOf(n *inode.Node) string {
	for at := range n.Ancestry() {
		if dir, exists := at.Dentry().Path(""); exists && at.IsDir() {
			return dir
		}
	}
	return "."
}

func (t *tallied) directoryWithID(id uint64) (dir string) {
	t.lock.Do(func() { dir = directoryOf(t.nodes.Get(id)) })
	return dir
}

func (t *tallied) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	defer t.lookedUp(in, time.Now(), name, out)
	return t.handler.Lookup(cancel, in, name, out)
}

func (t *tallied) QuickLookup(in *fuse.InHeader, name string, out *fuse.EntryOut) (done bool) {
	start := time.Now()
	if done = t.handler.QuickLookup(in, name, out); done {
		t.lookedUp(in, start, name, out)
	}
	return done
}

func (t *tallied) lookedUp(in *fuse.InHeader, start time.Time, name string, out *fuse.EntryOut) {
	r := t.describe(in, start)
	found := out.NodeId != 0
	// A directory's own changes are booked with it, not with its parent.
	r.Live = r.Live || found && !out.IsDir() && out.ChangeTime().After(t.began)
	t.tally.LookedUp(r, found)
	if !found && t.config.ReadOnly {
		t.noteMissingBytecode(in.NodeId, r.Dir, name)
	}
}

// noteMissingBytecode is for a name that a read-only mount does not have. Python would have
// written its bytecode on the bare origin, if the directory is the user's to write.
func (t *tallied) noteMissingBytecode(id uint64, dir, name string) {
	const bytecodeDir = "__pycache__"
	switch {
	case name == bytecodeDir:
	case path.Base(dir) == bytecodeDir && strings.HasSuffix(name, ".pyc"):
		dir = path.Dir(dir)
	default:
		return
	}
	if n := t.find(id); n != nil {
		var writable bool
		t.lock.Do(func() { writable = t.self.As.Permits(n.Attr(), unix.W_OK) })
		if writable {
			t.tally.MissedBytecode(dir)
		}
	}
}

func (t *tallied) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	start := time.Now()
	status := t.handler.GetAttr(cancel, in, out)
	r := t.describe(&in.InHeader, start)
	t.tally.LookedUp(r, true)
	return status
}

func (t *tallied) Access(cancel <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	if in.Mask&unix.W_OK != 0 {
		t.tally.MayChange(t.directoryWithID(in.NodeId))
	}
	return t.handler.Access(cancel, in)
}

func (t *tallied) Readlink(cancel <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	defer t.asked(in, time.Now(), 1)
	return t.handler.Readlink(cancel, in)
}

func (t *tallied) asked(in *fuse.InHeader, start time.Time, trips int64) {
	t.tally.Asked(requestOf(in, start), trips)
}

func (t *tallied) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	start := time.Now()
	status := t.handler.OpenDir(cancel, in, out)
	r := t.describe(&in.InHeader, start)
	t.tally.Listed(r)
	return status
}

// The first part of a listing is charged with the directory's open.
func (t *tallied) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	defer t.asked(&in.InHeader, time.Now(), int64(min(in.Offset, 1)))
	return t.handler.ReadDir(cancel, in, out)
}

func (t *tallied) ReadDirPlus(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	defer t.asked(&in.InHeader, time.Now(), int64(min(in.Offset, 1)))
	return t.handler.ReadDirPlus(cancel, in, out)
}

func (t *tallied) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if !changesFile(in.Flags) {
		defer t.opened(in, time.Now(), out)
	} else if in.Flags&unix.O_TRUNC == 0 {
		t.tally.MustStay(t.directoryWithID(in.NodeId))
	}
	return t.handler.Open(cancel, in, out)
}

func (t *tallied) QuickOpen(in *fuse.OpenIn, out *fuse.OpenOut) (done bool) {
	start := time.Now()
	if done = t.handler.QuickOpen(in, out); done {
		t.opened(in, start, out)
	}
	return done
}

func (t *tallied) opened(in *fuse.OpenIn, start time.Time, out *fuse.OpenOut) {
	r := t.describe(&in.InHeader, start)
	t.tally.Opened(r, t.fileWithID(in.NodeId), out.OpenFlags&fuse.FOPEN_PASSTHROUGH != 0)
}

func (t *tallied) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	defer t.read(in, time.Now())
	return t.handler.Read(cancel, in, buf)
}

func (t *tallied) QuickRead(in *fuse.ReadIn, buf []byte) (size int, done bool) {
	start := time.Now()
	if size, done = t.handler.QuickRead(in, buf); done {
		t.read(in, start)
	}
	return size, done
}

func (t *tallied) read(in *fuse.ReadIn, start time.Time) {
	r := requestOf(&in.InHeader, start)
	t.tally.Read(r, t.fileWithID(in.NodeId), int64(in.Offset), int64(in.Size))
}

// changed is for every request that alters the origin; see [handler.serveChange].
func (t *tallied) changed(in *fuse.InHeader, start time.Time) {
	r := t.describe(in, start)
	t.tally.Changed(r)
	t.lock.Do(func() { // The kernel does not say by which of its names a file was reached.
		if n := t.nodes.Get(in.NodeId); n != nil && n.Attr().Nlink > 1 && !n.IsDir() {
			for _, at := range n.Dentries() {
				t.tally.MayChange(directoryOf(at.Parent))
			}
		}
	})
}

func (t *tallied) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	t.tally.Made(path.Join(t.directoryWithID(in.NodeId), name))
	return t.handler.Mkdir(cancel, in, name, out)
}

// A directory that is a mount's point cannot be removed.
func (t *tallied) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	t.tally.Made(path.Join(t.directoryWithID(in.NodeId), name))
	return t.handler.Rmdir(cancel, in, name)
}

func (t *tallied) Link(cancel <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	t.tally.MustStay(t.directoryWithID(in.Oldnodeid), t.directoryWithID(in.NodeId))
	return t.handler.Link(cancel, in, name, out)
}

func (t *tallied) Rename(cancel <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	from, to := t.directoryWithID(in.NodeId), t.directoryWithID(in.Newdir)
	var movesDirectory bool
	t.lock.Do(func() {
		moved := inode.Dentry{Parent: t.nodes.Get(in.NodeId), Name: oldName}.Child()
		movesDirectory = moved == nil || moved.IsDir() || in.Flags&unix.RENAME_EXCHANGE != 0
	})
	if movesDirectory {
		t.tally.Moved(path.Join(from, oldName), path.Join(to, newName))
	} else if from != to {
		t.tally.MustStay(from, to)
	}
	return t.handler.Rename(cancel, in, oldName, newName)
}
