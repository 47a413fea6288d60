package fs

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/metadata"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/peer"
	"stagefs/fs/internal/prefetch"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// prefetchTree is the mount as package prefetch sees it. What it finds is entered in the table.
type prefetchTree struct {
	lock     *journal.Lock
	nodes    *inode.Table
	paths    *paths.Resolver
	origin   *origin.Origin
	cache    *cache.Cache
	metadata *metadata.Store
	files    *openfile.Table
	peers    *peer.Client
}

func (t *prefetchTree) lookup(c request.Caller, path string) (n *inode.Node, attr origin.Attr, err error) {
	found := func(found *inode.Node, _ bool) {
		if found != nil {
			n, attr = found, found.Attr()
		}
	}
	if path == "." {
		t.lock.Do(func() { found(t.nodes.Root(), false) })
		return n, attr, nil
	}
	at, err := t.metadata.DentryAt(c, path)
	if err == nil {
		_, err = t.metadata.Lookup(c, at, found)
	}
	if errors.Is(err, origin.ErrMoved) { // Another directory may have the name now.
		n, err = t.metadata.Resolve(c, path)
		t.lock.Do(func() { found(n, false) })
	}
	return n, attr, err
}

func (t *prefetchTree) Stat(c origin.Caller, path string) (origin.Attr, string, error) {
	n, attr, err := t.lookup(request.For(c), path)
	if err != nil || attr.Kind() != unix.S_IFLNK {
		return attr, "", err
	}
	target, err := t.metadata.Readlink(request.For(c), n)
	return attr, string(target), err
}

func (t *prefetchTree) List(c origin.Caller, path string, offset uint64) (listing *inode.Listing, err error) {
	var dir *inode.Node
	t.lock.Do(func() { dir = t.nodes.NodeAt(path) })
	if dir == nil {
		dir, _, err = t.lookup(request.For(c), path)
	}
	if err != nil {
		return nil, err
	}
	if !dir.IsDir() {
		return nil, syscall.ENOTDIR
	}
	return t.metadata.ListAfter(request.For(c), dir, offset)
}

func (t *prefetchTree) Open(c origin.Caller, path string) (prefetch.File, error) {
	full := request.For(c)
	at, err := t.metadata.DentryAt(full, path)
	if err != nil {
		return prefetch.File{}, err
	}
	_, fetched := t.metadata.BeginFetch(full, at)
	if file, ok := t.openAtPeer(full, at, fetched); ok {
		return file, nil
	}
	start := t.nodes.Now()
	opened, err := t.paths.Open(full, at, unix.O_RDONLY, origin.Mode{})
	if err != nil {
		fetched()
		return prefetch.File{}, err
	}
	file := prefetch.File{Version: inode.VersionOf(opened.Attr), MayBeOnTape: opened.Attr.MayBeOnTape(), Share: fetched, Close: func() {
		fetched()
		opened.File.Close()
	}}
	t.lock.Do(func() {
		n := t.metadata.EnterLocked(at, opened.Attr, start)
		if n == nil {
			return
		}
		t.nodes.Permit(n, full.UID)
		file.Path, _ = t.paths.AbsoluteNameLocked(at)
		if t.files.CacheableLocked(n, file.Path) {
			file.Source = t.files.Source(file.Path, file.Version, opened.File, c.As)
		} else {
			file.SettlesIn = t.nodes.SettlesIn(n)
		}
	})
	return file, nil
}

// openAtPeer is Open for a small file that a peer owns. The caller has begun fetching the name.
func (t *prefetchTree) openAtPeer(c request.Caller, at inode.Dentry, fetched func()) (file prefetch.File, ok bool) {
	found, source, ok := t.peers.OpenSmall(c, at)
	if !ok {
		return file, false
	}
	file = prefetch.File{Version: inode.VersionOf(found.Attr), Source: source, Share: fetched, Close: fetched}
	t.lock.Do(func() {
		file.Path, _ = t.paths.AbsoluteNameLocked(at)
		n := t.metadata.EnterLocked(at, found.Attr, found.AsOf)
		ok = n != nil && t.files.CacheableLocked(n, file.Path)
		if ok {
			t.nodes.Permit(n, c.UID)
		}
	})
	return file, ok
}

func (t *prefetchTree) Pin(path string) {
	t.lock.Do(func() {
		if n := t.nodes.NodeAt(path); n != nil {
			t.nodes.Set(n, inode.Pinned)
		}
	})
}

func (t *prefetchTree) Inspect(c origin.Caller, path string) (state prefetch.FileState, err error) {
	full := request.For(c)
	at, err := t.metadata.DentryAt(full, path)
	if err != nil {
		return state, err
	}
	t.lock.Do(func() {
		n := at.Child()
		state.Ready = n != nil && t.nodes.Fresh(n) && t.files.HasCopyLocked(n, full.UID)
		state.Busy = t.metadata.IsFetchingLocked(at) || n != nil && n.Is(inode.Open)
		state.WasRead = n != nil && n.WasRead()
	})
	return state, nil
}

// Revalidate needs no open to show that a user may read a copy in their own cache: they have fetched
// it themselves, and with the same ctime it has the same rights. Only their groups may have changed.
func (t *prefetchTree) Revalidate(c origin.Caller, path string) (trusted bool) {
	full := request.For(c)
	at, err := t.metadata.DentryAt(full, path)
	if err != nil || request.OwnUID == 0 {
		return false
	}
	_, fetched := t.metadata.BeginFetch(full, at)
	defer fetched()
	attr, start, err := t.statAsAtOpen(full, at, path)
	if err != nil || !c.As.Permits(attr, unix.R_OK) {
		return false
	}
	t.lock.Do(func() {
		n := t.metadata.EnterLocked(at, attr, start)
		trusted = n != nil && t.cache.Has(t.paths.Absolute(path), inode.VersionOf(attr))
		if trusted {
			t.nodes.Permit(n, full.UID)
		}
	})
	return trusted
}

// statAsAtOpen gives a file's attributes as an open would find them, here or at a peer, and when that was.
func (t *prefetchTree) statAsAtOpen(c request.Caller, at inode.Dentry, path string) (origin.Attr, inode.Instant, error) {
	if found, ok := t.peers.StatAsAtOpen(c, at); ok {
		return found.Attr, found.AsOf, nil
	}
	start := t.nodes.Now()
	attr, err := t.origin.StatAsAtOpen(c.Origin(), origin.Target{Path: origin.At(path)})
	return attr, start, err
}
