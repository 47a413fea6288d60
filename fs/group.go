package fs

import (
	"slices"
	"sync"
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

// Relay reaches the mounts of the same cache that other processes serve.
type Relay interface {
	// Shows reports whether any of them shows an absolute path. It does not wait.
	Shows(path string) bool
	// Broadcast has them [Group.Deliver] a notice, and waits a bounded time for that.
	Broadcast(notice Notice)
}

// Group is the mounts of one cache. Each sees the others' changes at once, whatever its TTL.
// The zero value is an empty group.
type Group struct {
	// Relay, if any, is set before the first mount starts.
	Relay Relay

	mu     sync.Mutex
	mounts []*listener // replaced, never changed
}

func (g *Group) join(mount *listener) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.mounts = append(slices.Clone(g.mounts), mount)
}

func (g *Group) leave(mount *listener) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.mounts = slices.DeleteFunc(slices.Clone(g.mounts), func(other *listener) bool { return other == mount })
}

func (g *Group) all() []*listener {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.mounts
}

// shows reports whether any mount shows an absolute path.
func (g *Group) shows(path string) bool {
	for _, mount := range g.all() {
		if _, inside := mount.paths.relative(path); inside {
			return true
		}
	}
	return g.Relay != nil && g.Relay.Shows(path)
}

// Deliver applies another process's notice to this one's mounts. It may take a moment.
func (g *Group) Deliver(notice Notice) { g.deliverBesides(nil, notice) }

func (g *Group) deliverBesides(except *listener, notice Notice) {
	for _, mount := range g.all() {
		if path, inside := mount.paths.relative(notice.Path); inside && mount != except {
			mount.hear(notice, path)
		}
	}
}

// tell gives a mount's notice to all the others, or with nil to all.
func (g *Group) tell(from *listener, notice Notice) {
	g.deliverBesides(from, notice)
	if g.Relay != nil && g.Relay.Shows(notice.Path) {
		g.Relay.Broadcast(notice)
	}
}
