package fs

import (
	"stagefs/cache"
	"stagefs/internal/origin"
)

// Unchanged, Distrust and LookAgain make the listener the [settle.Files] of its mount.

func (l *listener) LookAgain(absolute string, as *origin.Identity, version cache.Version) {
	path, _ := l.paths.relative(absolute)
	now, err := l.origin.StatAsAtOpen(callerAs(as).allowStale(true).Caller, origin.Target{Path: origin.At(path)})
	if err != nil || now.Ino != version.Inode || versionOf(now) == version {
		return
	}
	var suspect bool
	l.lock.Do(func() {
		n := l.nodes.NodeAt(path)
		suspect = n != nil && versionOf(n.Attr()) == version
		if suspect {
			l.invalidateLocked(n)
			l.dropAttrLocked(n)
		}
	})
	if suspect {
		l.config.Cache.Forget(absolute)
	}
}
