package fs

import (
	"strings"
	"time"
)

// notifyPatience is how long a change waits for another mount's kernel to take note of it.
const notifyPatience = 200 * time.Millisecond

// NoticeKind says what a [Notice] is about.
type NoticeKind uint8

const (
	// FileChanged follows a change to the data or attributes of the file at Path.
	FileChanged NoticeKind = iota + 1
	// NameChanged follows a call that made, removed or replaced the name Path.
	NameChanged
	// Renamed follows a rename from Path to NewPath, so that open files can move with it.
	Renamed
	// AboutToRemove comes before Path is removed or replaced, so that its readers can keep the file.
	AboutToRemove
	// LockWanted asks that closes which have returned take effect, since they may free a lock on Path.
	LockWanted
	// NoticesLost says that anything at or below Path may have changed.
	NoticesLost
)

// Notice is what one mount tells the other mounts of its cache. Paths are absolute, on the origin.
type Notice struct {
	Kind          NoticeKind
	Path, NewPath string
	Dev           uint32 // with Ino, identifies a changed file that is known by another name
	Ino           uint64
}

// Relay reaches the other mounts of the same cache.
type Relay interface {
	// Shows reports whether any of them shows an absolute path. It does not wait.
	Shows(path string) bool
	// Broadcast has them [Mount.Deliver] a notice, and waits a bounded time for that.
	Broadcast(notice Notice)
}

// Group is the mounts of one cache, as one of them sees it. Each sees the others' changes at once,
// whatever its TTL.
type Group struct {
	Origin string // what this mount shows; empty for a scratch
	Relay  Relay
}

// shows reports whether this mount or another shows an absolute path.
func (g Group) shows(path string) bool {
	isOwn := g.Origin != "" && strings.HasPrefix(path+"/", strings.TrimSuffix(g.Origin, "/")+"/")
	return isOwn || g.Relay.Shows(path)
}

// tellOthers gives a notice to the other mounts that show its path.
func (g Group) tellOthers(notice Notice) {
	if g.Relay.Shows(notice.Path) {
		g.Relay.Broadcast(notice)
	}
}

// Deliver applies another mount's notice. It may take a moment.
func (m *Mount) Deliver(notice Notice) {
	select {
	case <-m.stopping:
	default:
		m.listener.hear(notice)
	}
}
