package fs

import (
	"errors"
	"path"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/prefetch"
	"stagefs/internal/origin"
)

// prefetchTree is the mount as package prefetch sees it. What it finds is entered in the table.
type prefetchTree struct {
	*core
	files       *openFiles
	lookups     *lookups
	directories *directories
	fetching    *fetching
}

func treeCaller(c origin.Caller) caller {
	full := callerAs(c.As)
	full.Caller = c
	return full
}

// dentryAt finds a path's directory, and asks the origin only if the table lacks or doubts it.
func (t *prefetchTree) dentryAt(c caller, at string) (found dentry, err error) {
	var known bool
	t.lock.Do(func() {
		found = t.nodes.DentryAt(at)
		known = found.Parent != nil && !found.Parent.Is(inode.Expired)
	})
	if known {
		return found, nil
	}
	dir, err := t.lookups.resolve(c, path.Dir(at))
	if err == nil && !dir.IsDir() {
		err = syscall.ENOTDIR
	}
	return dentry{Parent: dir, Name: path.Base(at)}, err
}

func (t *prefetchTree) lookup(c caller, path string) (n *node, attr origin.Attr, err error) {
	found := func(found *node, _ bool) {
		if found != nil {
			n, attr = found, found.Attr()
		}
	}
	if path == "." {
		t.lock.Do(func() { found(t.nodes.Root(), false) })
		return n, attr, nil
	}
	at, err := t.dentryAt(c, path)
	if err == nil {
		_, err = t.lookups.lookup(c, at, found)
	}
	if errors.Is(err, origin.ErrMoved) { // Another directory may have the name now.
		n, err = t.lookups.resolve(c, path)
		t.lock.Do(func() { found(n, false) })
	}
	return n, attr, err
}

func (t *prefetchTree) Stat(c origin.Caller, path string) (origin.Attr, string, error) {
	n, attr, err := t.lookup(treeCaller(c), path)
	if err != nil || attr.Kind() != unix.S_IFLNK {
		return attr, "", err
	}
	target, err := t.lookups.readlink(treeCaller(c), n)
	return attr, string(target), err
}

func (t *prefetchTree) List(c origin.Caller, path string) (listing *inode.Listing, err error) {
	var dir *node
	t.lock.Do(func() { dir = t.nodes.NodeAt(path) })
	if dir == nil {
		dir, _, err = t.lookup(treeCaller(c), path)
	}
	if err != nil {
		return nil, err
	}
	if !dir.IsDir() {
		return nil, syscall.ENOTDIR
	}
	return t.directories.list(treeCaller(c), dir, nil)
}

func (t *prefetchTree) Open(c origin.Caller, path string) (prefetch.File, error) {
	full := treeCaller(c)
	at, err := t.dentryAt(full, path)
	if err != nil {
		return prefetch.File{}, err
	}
	_, fetched := t.fetching.begin(full, at)
	if file, ok := t.openAtPeer(full, at, fetched); ok {
		return file, nil
	}
	start := t.nodes.Now()
	opened, err := t.paths.open(full, at, unix.O_RDONLY, origin.Mode{})
	if err != nil {
		fetched()
		return prefetch.File{}, err
	}
	file := prefetch.File{Version: versionOf(opened.Attr), MayBeOnTape: opened.Attr.MayBeOnTape(), Share: fetched, Close: func() {
		fetched()
		opened.File.Close()
	}}
	t.lock.Do(func() {
		n := t.enterLocked(at, opened.Attr, start)
		if n == nil {
			return
		}
		t.nodes.Permit(n, full.uid)
		file.Path, _ = at.Path(t.paths.prefix)
		if t.files.cacheableLocked(n, file.Path) {
			file.Source = fetcher{t.files, nil, file.Path, opened.File, c.As, file.Version}
		} else {
			file.SettlesIn = t.nodes.SettlesIn(n)
		}
	})
	return file, nil
}

// enterLocked puts a file that the kernel has not asked for in the table. It returns nil if the
// table has newer news, or a program is busy with the name.
func (t *prefetchTree) enterLocked(at dentry, attr origin.Attr, start inode.Instant) *node {
	_, reachable := at.Path("")
	if !reachable || !attr.IsRegular() || t.nodes.Get(at.Parent.ID()) == nil {
		return nil
	}
	if known := at.Child(); known != nil {
		outdated := !known.Attr().SameVersion(attr)
		if known.Is(inode.NameLocked) || pendingSaveLocked(known) != nil || outdated && known.Open != nil {
			return nil
		}
		if outdated && known.KnownToKernel() { // The kernel has to be told.
			t.invalidateLocked(known)
		}
	}
	n := t.nodes.Place(at, attr, start)
	if at.Parent.NamesChangedAt() > start {
		t.nodes.Expire(n)
	}
	if !n.Attr().SameVersion(attr) {
		return nil
	}
	return n
}

func (t *prefetchTree) Pin(path string) {
	t.lock.Do(func() {
		if n := t.nodes.NodeAt(path); n != nil {
			t.nodes.Set(n, inode.Pinned)
		}
	})
}

func (t *prefetchTree) Inspect(c origin.Caller, path string) (state prefetch.FileState, err error) {
	full := treeCaller(c)
	at, err := t.dentryAt(full, path)
	if err != nil {
		return state, err
	}
	t.lock.Do(func() {
		n := at.Child()
		state.Ready = n != nil && t.nodes.Fresh(n) && t.files.hasCopyLocked(n, full.uid)
		state.Busy = t.fetching.hasLocked(at) || n != nil && n.Open != nil
		state.WasRead = n != nil && n.WasRead()
	})
	return state, nil
}

// Revalidate needs no open to show that a user may read a copy in their own cache: they have fetched
// it themselves, and with the same ctime it has the same rights. Only their groups may have changed.
func (t *prefetchTree) Revalidate(c origin.Caller, path string) (trusted bool) {
	full := treeCaller(c)
	at, err := t.dentryAt(full, path)
	if err != nil || ownUID == 0 {
		return false
	}
	_, fetched := t.fetching.begin(full, at)
	defer fetched()
	attr, start, err := t.statAsAtOpen(full, at, path)
	if err != nil || !c.As.Permits(attr, unix.R_OK) {
		return false
	}
	t.lock.Do(func() {
		n := t.enterLocked(at, attr, start)
		trusted = n != nil && t.cache.Has(t.paths.absolute(path), versionOf(attr))
		if trusted {
			t.nodes.Permit(n, full.uid)
		}
	})
	return trusted
}
