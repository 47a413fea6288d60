package fs

import (
	"errors"
	"io"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/served"
	"stagefs/internal/origin"
)

// An open file's content is its reader in the cache.

// contentLocked returns an open node's content, or nil while its reads must go to the origin.
func (all *openFiles) contentLocked(n *node) *cache.Reader {
	f, attr := n.Open, n.Attr()
	if f.content != nil || f.written || f.save != nil || attr.Size == 0 || !all.policy.CachesData() {
		return f.content
	}
	path, ok := all.paths.absoluteOfLocked(n)
	if !ok || !all.cacheableLocked(n, path) {
		return nil
	}
	f.content = all.cache.Open(path, versionOf(attr), fetcher{all, n, path, all.sourceLocked(n), f.as, versionOf(attr)})
	return f.content
}

// cacheableLocked reports whether a file has rested for long enough. One that has a copy must have,
// whatever an origin's clock that runs ahead makes it look like.
func (all *openFiles) cacheableLocked(n *node, path string) bool {
	if all.nodes.SettlesIn(n) > 0 && all.cache.Has(path, versionOf(n.Attr())) {
		all.nodes.MarkSettled(n)
	}
	return all.nodes.Settled(n)
}

// hasCopyLocked reports whether all of a node's version is cached, and that user has been let open it.
func (all *openFiles) hasCopyLocked(n *node, uid uint32) bool {
	if !n.ReadableBy(uid) {
		return false
	}
	path, ok := all.paths.absoluteOfLocked(n)
	return ok && all.cacheableLocked(n, path) && (n.Attr().Size == 0 || all.cache.Has(path, versionOf(n.Attr())))
}

// trustsCopyLocked reports whether that user may read a node's copy without a word to the origin.
func (all *openFiles) trustsCopyLocked(n *node, uid uint32) bool {
	return n.Is(inode.Named) && all.nodes.Fresh(n) && all.hasCopyLocked(n, uid)
}

// loadCopy has the cache find out what it holds of a node, for the methods above.
func (all *openFiles) loadCopy(n *node) {
	var path string
	var ok bool
	all.lock.Do(func() { path, ok = all.paths.absoluteOfLocked(n) })
	if ok && all.policy.CachesData() {
		all.cache.Load(path)
	}
}

// servedLocked returns the record of what the kernel has been given of a node's version.
func (all *openFiles) servedLocked(n *node) *served.Record {
	if n.ServedRecord() == nil {
		n.SetServedRecord(served.New(n.Is(inode.Served)))
		all.nodes.Set(n, inode.Served)
	}
	return n.ServedRecord()
}

// fetcher reads one version from a peer or the origin, for the cache.
type fetcher struct {
	files *openFiles
	node  *node // nil for a prefetch
	path  string
	file  *origin.File
	as    *origin.Identity
	want  cache.Version
}

// newerVersion is what a fetcher finds instead of its version.
type newerVersion struct {
	attr  origin.Attr
	start inode.Instant
}

func (newerVersion) Error() string { return "the file has changed on the origin" }

// Unwrap gives what a prefetch reports of a file that is being written.
func (newerVersion) Unwrap() error { return syscall.EBUSY }

func (f fetcher) Read(off int64, size int, giveUp func() error) ([]byte, func(), error) {
	if data, ok := f.files.peers.data(f.path, f.want, off, size); ok {
		f.sample(off, data)
		return data, func() {}, nil
	}
	return f.readOrigin(off, size, giveUp)
}

func (f fetcher) readOrigin(off int64, size int, giveUp func() error) ([]byte, func(), error) {
	c := origin.Caller{As: f.as}
	if giveUp != nil {
		c.Dying = func() bool { return errors.Is(giveUp(), syscall.EINTR) }
	}
	// The parts of a file may be fetched hours apart, so the server is asked about each.
	check := origin.AtServer
	if int64(size) == f.want.Size {
		check = origin.AsKnown
	}
	start, began := f.files.nodes.Now(), time.Now()
	data, err := f.file.Read(c, off, size, check)
	if err != nil {
		return nil, nil, err
	}
	switch {
	case versionOf(data.After) != f.want:
		err = newerVersion{data.After, start}
	case len(data.Bytes) < size:
		err = io.ErrUnexpectedEOF
	default:
		f.files.clock.Fetched(f.path, f.as, f.want, began, off, data.Bytes)
		f.sample(off, data.Bytes)
		return data.Bytes, data.Free, nil
	}
	data.Free()
	return nil, nil, err
}

func (f fetcher) sample(off int64, data []byte) {
	if f.node == nil {
		return
	}
	sample := served.SampleOf(off, data)
	f.files.lock.Do(func() {
		if f.node.Open != nil && versionOf(f.node.Attr()) == f.want {
			f.files.servedLocked(f.node).Sample(sample)
		}
	})
}

// stillHas reports whether a file has the bytes that those fingerprints stand for.
func stillHas(c caller, file *origin.File, prints []served.Fingerprint) (bool, error) {
	for _, print := range prints {
		data, err := file.Read(c.Caller, print.Offset, print.Length, origin.AsKnown)
		if err != nil {
			return false, err
		}
		same := served.FingerprintOf(print.Offset, data.Bytes) == print
		data.Free()
		if !same {
			return false, nil
		}
	}
	return true, nil
}

var errNotTouched = errors.New("the file has changed, or may be on tape")

// touchOnOrigin reads a byte of a cached file on the origin. Sites purge files by their access time,
// which never moves for a dataset that every node has cached.
func (co *core) touchOnOrigin(absolute string, version cache.Version) error {
	c := co.self().allowStale(true)
	path, _ := co.paths.relative(absolute)
	opened, err := co.origin.Open(c.Caller, origin.Target{Path: origin.At(path)}, unix.O_RDONLY, origin.Mode{})
	if err != nil {
		return err
	}
	defer opened.File.Close()
	if versionOf(opened.Attr) != version || opened.Attr.MayBeOnTape() {
		return errNotTouched
	}
	data, err := opened.File.Read(c.Caller, 0, 1, origin.AsKnown)
	if err == nil {
		data.Free()
	}
	return err
}
