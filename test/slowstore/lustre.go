package main

import (
	"bytes"
	"strings"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// secondTarget starts the names of the files that lie on the storage target that can fail.
const secondTarget = "ost1-"

// layoutXattr is kept in the backing file under a name that a local file system takes.
const layoutXattr, storedLayout = "lustre.lov", "user.lustre.lov"

// lustre adds to a store what is particular to Lustre: see the settings that are named for it.
type lustre struct {
	*store
	onSecondTarget sync.Map // node ids
	opened         sync.Map // node ids of files that have a layout, because they have been opened
}

func (l *lustre) Lookup(c cancel, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	status := l.store.Lookup(c, in, name, out)
	if status.Ok() && strings.HasPrefix(name, secondTarget) {
		l.onSecondTarget.Store(out.NodeId, true)
	}
	return status
}

// reachTarget waits for the file's storage target, or gives its error.
func (l *lustre) reachTarget(node uint64) fuse.Status {
	if _, affected := l.onSecondTarget.Load(node); !affected {
		return fuse.OK
	}
	n := l.link
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.settings.TargetStall != 0 {
		n.changed.Wait()
	}
	return fuse.Status(n.settings.TargetErrno)
}

func (l *lustre) Open(c cancel, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if status := l.reachTarget(in.NodeId); !status.Ok() {
		return status
	}
	l.opened.Store(in.NodeId, true)
	return l.store.Open(c, in, out)
}

func (l *lustre) Create(c cancel, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	status := l.store.Create(c, in, name, out)
	l.opened.Store(out.NodeId, true)
	return status
}

func (l *lustre) Read(c cancel, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	if status := l.reachTarget(in.NodeId); !status.Ok() {
		return nil, status
	}
	return l.store.Read(c, in, buf)
}

func (l *lustre) StatFs(c cancel, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	switch now := l.link.current(); {
	case now.StatfsErrno != 0:
		return fuse.Status(now.StatfsErrno)
	case now.LazyStatfs != 0:
		return l.RawFileSystem.StatFs(c, in, out)
	}
	return l.store.StatFs(c, in, out)
}

func (l *lustre) GetXAttr(c cancel, in *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	if name == layoutXattr {
		name = storedLayout
	}
	return l.store.GetXAttr(c, in, name, dest)
}

// ListXAttr leaves out the stored layout, so that it cannot be copied as an ordinary attribute.
func (l *lustre) ListXAttr(c cancel, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	size, status := l.store.ListXAttr(c, in, dest)
	if !status.Ok() || len(dest) == 0 {
		return size, status
	}
	return uint32(copy(dest, bytes.Replace(dest[:size], []byte(storedLayout+"\x00"), nil, 1))), status
}

func (l *lustre) SetXAttr(c cancel, in *fuse.SetXAttrIn, name string, data []byte) fuse.Status {
	if name != layoutXattr {
		return l.store.SetXAttr(c, in, name, data)
	}
	if _, hasLayout := l.opened.Load(in.NodeId); hasLayout {
		return fuse.OK // Lustre ignores it.
	}
	return l.store.SetXAttr(c, in, storedLayout, data)
}
