package fs

import (
	"cmp"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// opens answers the requests that open an existing file.
type opens struct {
	*core
	files       *openFiles
	versions    *versions
	passthrough *passthrough
	retries     *retries
	writers     *writerOpens
	fetching    *fetching
	observer    *observer
}

func (o *opens) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if changesFile(in.Flags) {
		return o.serveChange(&in.InHeader, func(r request) error { return o.writers.open(r, in.Flags, out) })
	}
	return o.serve(&in.InHeader, func(r request) error { return o.openReader(r, in.Flags, out) })
}

func changesFile(flags uint32) bool { return flags&(unix.O_ACCMODE|unix.O_TRUNC) != 0 }

// readerOpen is what a reader's open has found out on the origin.
type readerOpen struct {
	origin.Opened       // without a File if the copy was trusted, or the name is missing
	err           error // nil, or that the name is missing
	start         inode.Instant
	lastTry       bool
}

func (o *opens) openReader(r request, flags uint32, out *fuse.OpenOut) error {
	if o.files.reopen(r, out) != nil {
		return nil
	}
	n := r.node
	found := readerOpen{lastTry: o.retries.isLastTry(r)}
	o.files.loadCopy(n)
	defer o.takeTurn(r.caller, n)()
	found.start = o.nodes.Now()
	found.Opened, found.err = o.validate(r.caller, n)
	if found.err != nil && !origin.Missing(found.err) {
		return found.err
	}
	o.passthrough.checkBacking(n)

	h := &handle{id: r.id, node: n, flags: flags, as: r.As}
	var err error
	var deciding, removed bool
	waitErr := o.await(r.caller, func() bool {
		// A rename that is about to replace the file keeps it readable only for handles that it has seen.
		if n.Is(inode.NameLocked) && o.origin.Down() == nil || n.Open != nil && n.Open.backing.deciding {
			return false
		}
		err = o.admitLocked(r, found)
		if err != nil {
			return true
		}
		o.addReaderLocked(r.caller, h, found.Opened)
		found.File = nil
		removed = n.Is(inode.Removed)
		deciding = o.passthrough.beginDecisionLocked(n)
		if !deciding {
			o.answerReaderLocked(h, out)
		}
		return true
	})
	if found.File != nil {
		o.lock.Do(func() { o.files.offerSourceLocked(n, found.Opened) })
	}
	if deciding {
		o.passthrough.decide(n, func() { o.answerReaderLocked(h, out) })
	}
	if found.lastTry {
		o.files.sourceFromWriter(r.caller, n)
	}
	if removed {
		o.files.pinSource(r.caller, n)
	}
	return cmp.Or(waitErr, err)
}

// takeTurn lets one of several readers open a large file first, so that the others find it filling; see validate.
func (o *opens) takeTurn(c caller, n *node) (done func()) {
	var first bool
	_ = o.await(c.allowStale(true), func() bool { // The open meets the same error.
		if n.Is(inode.Opening) {
			return false
		}
		first = n.Open == nil && n.Attr().Size > cache.ChunkSize && !o.files.hasCopyLocked(n, c.uid)
		if first {
			o.nodes.Set(n, inode.Opening)
		}
		return true
	})
	if !first {
		return func() {}
	}
	return func() {
		o.lock.Do(func() {
			o.nodes.Clear(n, inode.Opening)
			o.lock.Wake()
		})
	}
}

func (o *opens) addReaderLocked(c caller, h *handle, opened origin.Opened) {
	o.counts.opens.Add(1)
	o.files.addHandleLocked(h)
	o.files.offerSourceLocked(h.node, opened)
	o.files.contentLocked(h.node)
	o.observer.openedLocked(c, h.node, opened.File != nil)
}

func (o *opens) answerReaderLocked(h *handle, out *fuse.OpenOut) {
	o.files.handles.publish(h)
	o.files.fillOpenLocked(h, out)
	o.versions.watchLocked(h.node)
	if h.node.Is(inode.StalePages) { // Then the size that the kernel has may be another version's too.
		o.dropAttrLocked(h.node)
	}
}

// admitLocked decides whether a reader may have the request's node.
//
//	The node is the file's present version:      yes.
//	It is not, and the kernel will try again:    no, so that the name gets a new node.
//	It is open and readable already:             yes, as it is no older than this open.
//	The name has no file:                        ENOENT.
//	It has no other reader who could be misled:  yes, and it becomes the new version.
func (o *opens) admitLocked(r request, found readerOpen) error {
	n := r.node
	current := found.err == nil && !n.Is(inode.Removed)
	if found.File != nil {
		current = o.revalidateAtOpenLocked(r.caller, n, found.Attr, found.start)
	}
	f := n.Open
	readable := f != nil && (f.descriptorLocked() != nil || f.content != nil || f.backing.inUse())
	switch {
	case current && o.mayJoinLocked(n):
		return nil
	case !found.lastTry:
		return o.retries.refuseLocked(r)
	case readable && (found.err == nil || n.ReadableBy(r.uid)):
		return nil
	case found.File == nil || !found.Attr.IsRegular():
		return syscall.ENOENT
	case f != nil && f.hasReadOnlyHandlesLocked():
		return origin.ErrChanged
	}
	o.nodes.Clear(n, inode.Removed)
	if f != nil {
		o.files.closeSourceLocked(n)
	}
	o.nodes.SetVersion(n, found.Attr, o.nodes.Now())
	return nil
}

// mayJoinLocked reports whether a new reader can share a node with the handles that it has.
func (o *opens) mayJoinLocked(n *node) bool {
	f := n.Open
	if f == nil {
		return true
	}
	// Those who saw it change follow every change, but whoever opens it at rest is promised one version.
	restsAfterChanges := n.Is(inode.Live) && o.nodes.Settled(n) && len(f.writers) == 0 && !o.files.locks.AnyLocked(n.ID())
	return !f.backing.outdated && !restsAfterChanges
}

// validate opens a node's file on the origin, which checks both its version and the caller's
// right. It opens nothing if a whole copy can be trusted, or has to be, or if a peer vouches for the file.
func (o *opens) validate(c caller, n *node) (opened origin.Opened, err error) {
	o.fetching.awaitIdle(c, n.Dentry)
	var cached, trusted, filling bool
	var known origin.Attr
	var removed *origin.File
	o.lock.Do(func() {
		f := n.Open
		known = n.Attr()
		cached = o.files.hasCopyLocked(n, c.uid)
		trusted = cached && o.nodes.Fresh(n) && n.Is(inode.Named)
		beingRead := f != nil && f.content != nil && f.descriptorLocked() != nil
		filling = beingRead && !cached && n.ReadableBy(c.uid) && n.Is(inode.Named)
		if n.Is(inode.Removed) { // It is being opened through /proc.
			removed = f.descriptorLocked()
		}
	})
	if trusted || o.peers.vouch(c, n) {
		return opened, nil
	}
	c = c.allowStale(cached && o.ridesOutOutages())
	if removed != nil {
		return o.origin.Open(c.Caller, origin.Target{File: removed}, unix.O_RDONLY, origin.Mode{})
	}
	err = o.paths.withNode(c, n, func(path origin.Path) (err error) {
		// On some origins an open would throw away what the fetches in progress have just received.
		if filling && o.origin.StillIs(c.allowStale(true).Caller, path, known) {
			return nil
		}
		opened, err = o.origin.Open(c.Caller, origin.Target{Path: path}, unix.O_RDONLY, origin.Mode{})
		return err
	})
	if o.isStale(err) {
		err = nil
	}
	return opened, err
}

// revalidateAtOpenLocked is the table's Revalidate for a file that the caller has opened for reading.
func (o *opens) revalidateAtOpenLocked(c caller, n *node, attr origin.Attr, start inode.Instant) bool {
	if !o.nodes.Revalidate(n, attr, start) || !n.Attr().SameFile(attr) {
		return false
	}
	// The node's newer news may be of another version, or even of another file with the same inode number.
	beingWritten := n.Is(inode.Changed) || n.Open != nil && len(n.Open.writers) > 0
	if !n.Attr().SameVersion(attr) && !beingWritten {
		return false
	}
	o.nodes.Permit(n, c.uid)
	return true
}
