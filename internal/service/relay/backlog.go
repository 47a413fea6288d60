package relay

import (
	"path/filepath"

	"stagefs/fs"
	"stagefs/internal/service/mounts"
)

// maxBacklog is how many different notices wait for one peer.
const maxBacklog = 1024

// backlog holds notices for later. All that it holds only makes a mount ask the origin again, so
// order does not matter, and one copy of each is enough.
type backlog map[fs.Notice]struct{}

func (b backlog) add(notice fs.Notice) {
	switch notice.Kind {
	case fs.AboutToRemove, fs.LockWanted: // These help only while their sender waits.
	case fs.Renamed: // By then the names may mean other files.
		b.add(fs.Notice{Kind: fs.NameChanged, Path: notice.Path})
		b.add(fs.Notice{Kind: fs.NameChanged, Path: notice.NewPath})
	default:
		b[notice] = struct{}{}
	}
	if len(b) > maxBacklog {
		b.collapse(notice.Path)
	}
}

// collapse replaces the notices by one for the nearest directory that holds them all.
func (b backlog) collapse(dir string) {
	for notice := range b {
		for !mounts.Within(notice.Path, dir) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
	}
	clear(b)
	b[fs.Notice{Kind: fs.NoticesLost, Path: dir}] = struct{}{}
}

// narrow fits a notice to the mount of an origin, and reports whether it concerns that mount.
// A scratch mount has no origin.
func narrow(notice fs.Notice, origin string) (fs.Notice, bool) {
	if origin == "" {
		return notice, false
	}
	if notice.Kind == fs.NoticesLost && mounts.Within(origin, notice.Path) {
		notice.Path = origin
	}
	return notice, mounts.Within(notice.Path, origin)
}
