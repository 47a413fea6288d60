package fs

import (
	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/served"
	"stagefs/internal/origin"
)

// Unchanged, Distrust and LookAgain make the listener the [settle.Files] of its mount.

func (l *listener) Unchanged(path string, as *origin.Identity, version cache.Version, ranges []served.Fingerprint) bool {
	c := callerAs(as)
	path, _ = l.paths.relative(path)
	opened, err := l.origin.Open(c.Caller, origin.Target{Path: origin.At(path)}, unix.O_RDONLY, origin.Mode{})
	if err != nil {
		return origin.Missing(err) // No later open can take the copy for that file's.
	}
	defer opened.File.Close()
	if versionOf(opened.Attr) != version { // The same holds.
		return true
	}
	same, _ := stillHas(c, opened.File, ranges)
	return same
}

func (l *listener) Distrust(path string) {
	l.cache.Forget(path)
	notice := Notice{Kind: FileChanged, Path: path}
	l.hear(notice)
	l.config.Group.tellOthers(notice)
}

func (l *listener) LookAgain(absolute string, as *origin.Identity, version cache.Version) {
	path, _ := l.paths.relative(absolute)
	now, err := l.origin.StatAsAtOpen(callerAs(as).allowStale(true).Caller, origin.Target{Path: origin.At(path)})
	if err != nil || now.Ino != version.Inode || versionOf(now) == version {
		return
	}
	var suspect bool
	l.lock.Do(func() {
		n := l.nodes.NodeAt(path)
		suspect = n != nil && versionOf(n.Attr()) == version && !n.Is(inode.Changed)
		if !suspect {
			return
		}
		l.nodes.Doubt(n)
		l.dropAttrLocked(n)
	})
	if suspect {
		l.cache.Forget(absolute)
	}
}
