package relay

import (
	"path/filepath"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

// maxBacklog is how many different notices wait for one peer.
const maxBacklog = 1024

// backlog holds notices for later. All that it holds only makes a mount ask the origin again, so
// order does not matter, and one copy of each is enough.
type backlog map[control.Notice]struct{}

func (b backlog) add(notice control.Notice) {
	switch notice.Kind {
	case control.AboutToRemove, control.LockWanted: // These help only while their sender waits.
	case control.Renamed: // By then the names may mean other files.
		b.add(control.Notice{Kind: control.NameChanged, Path: notice.Path})
		b.add(control.Notice{Kind: control.NameChanged, Path: notice.NewPath})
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
	b[control.Notice{Kind: control.NoticesLost, Path: dir}] = struct{}{}
}

// narrow fits a notice to the mount of an origin, and reports whether it concerns that mount.
// A scratch mount has no origin.
func narrow(notice control.Notice, origin string) (control.Notice, bool) {
	if origin == "" {
		return notice, false
	}
	if notice.Kind == control.NoticesLost && mounts.Within(origin, notice.Path) {
		notice.Path = origin
	}
	return notice, mounts.Within(notice.Path, origin)
}
