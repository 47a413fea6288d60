package relay

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
)

// node is a hub that can be replaced, as the daemon can.
type node struct {
	t       *testing.T
	mu      sync.Mutex
	hub     *Hub
	sockets []*rpc.Conn
}

func newNode(t *testing.T) *node {
	t.Parallel()
	return &node{t: t, hub: &Hub{}}
}

func (n *node) dial(context.Context) (*rpc.Conn, error) {
	ours, file, err := rpc.Pair()
	if err != nil {
		return nil, err
	}
	theirs, err := rpc.FileConn(file)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sockets = append(n.sockets, theirs)
	theirs.Start(n.hub.Handlers(theirs)...)
	return ours, nil
}

func (n *node) replaceHub() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, socket := range n.sockets {
		socket.Close()
	}
	n.hub = &Hub{}
}

// mount records what its member delivers. While its gate is locked it neither dials nor answers.
type mount struct {
	*Member
	gate  sync.RWMutex
	mu    sync.Mutex
	heard []control.Notice
	knows bool
}

func (n *node) mount(id, origin string, resumed bool) *mount {
	m := &mount{}
	m.Member = NewMember(Config{
		Origin: origin, Resumed: resumed, Deliver: m.deliver,
		Report: func() control.Report { return control.Report{ID: id} },
		Dial: func(ctx context.Context) (*rpc.Conn, error) {
			m.gate.RLock()
			defer m.gate.RUnlock()
			return n.dial(ctx)
		},
	})
	m.Join()
	n.t.Cleanup(m.cancel)
	return m
}

func (m *mount) deliver(notice control.Notice) (unknown bool) {
	m.gate.RLock()
	defer m.gate.RUnlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.heard = append(m.heard, notice)
	return !m.knows
}

func (m *mount) count() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.heard)
}

// look makes every file known to the mount, and tells its member of one.
func (m *mount) look(inode uint64) (wait func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.knows = true
	return m.Look(inode)
}

func (m *mount) has(notice control.Notice) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Contains(m.heard, notice)
}

func (n *node) eventually(what string, holds func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("it never happens that %s", what)
		}
	}
}

func changed(path string) control.Notice {
	return control.Notice{Kind: control.FileChanged, Path: path}
}

func TestANoticeReachesOnlyTheOtherMountsThatShowItsPath(t *testing.T) {
	n := newNode(t)
	outer := n.mount("outer", "/data", false)
	// Until a new mount has its roster, it takes every path to be shown, which only costs notices.
	n.eventually("the first mount knows that it is alone", func() bool { return !outer.Shows("/data/a") && outer.Alone() })
	inner := n.mount("inner", "/data/sub", false)
	apart := n.mount("apart", "/database", false)
	if outer.Shows("/data/a") || !outer.Shows("/data/sub/a") {
		t.Error("a mount is wrong about what the others show")
	}
	n.eventually("the last mount knows that nobody shows its paths", func() bool { return !apart.Shows("/database/a") })
	notice := changed("/data/sub/\xff")
	outer.Broadcast(notice)
	if !inner.has(notice) || outer.has(notice) || apart.has(notice) {
		t.Errorf("heard by inner %v, outer %v, apart %v", inner.heard, outer.heard, apart.heard)
	}
	inner.Leave()
	n.eventually("the mount that left is forgotten", func() bool { return !outer.Shows("/data/sub/a") })
}

func TestASilentMountIsWaitedForOnceAndThenToldToDistrustWhatOverflowed(t *testing.T) {
	n := newNode(t)
	writer := n.mount("writer", "/data", false)
	silent := n.mount("silent", "/data", false)
	silent.gate.Lock()
	writer.Broadcast(changed("/data/first"))
	for i := range maxBacklog + 100 { // With a wait for each, the test would run out of time.
		writer.Broadcast(changed(fmt.Sprint("/data/run/", i%2, "/", i)))
	}
	writer.Broadcast(control.Notice{Kind: control.Renamed, Path: "/data/old", NewPath: "/data/new"})
	silent.gate.Unlock()
	for _, want := range []control.Notice{
		changed("/data/first"), {Kind: control.NoticesLost, Path: "/data/run"},
		{Kind: control.NameChanged, Path: "/data/old"}, {Kind: control.NameChanged, Path: "/data/new"},
	} {
		n.eventually(fmt.Sprintf("%+v arrives", want), func() bool { return silent.has(want) })
	}
}

func TestAMountThatReachesANewHubLateGetsWhatItMissed(t *testing.T) {
	n := newNode(t)
	writer := n.mount("writer", "/data", false)
	late := n.mount("late", "/data", false)
	late.gate.Lock()
	writer.gate.Lock()
	n.replaceHub()
	writer.Broadcast(changed("/data/with no hub"))
	writer.gate.Unlock()
	n.eventually("the writer is at the new hub", writer.Alone)
	if !writer.Shows("/data/a") {
		t.Error("the writer has forgotten the mount that is on its way")
	}
	writer.Broadcast(changed("/data/with the new hub"))
	late.gate.Unlock()
	n.eventually("both notices arrive", func() bool {
		return late.has(changed("/data/with no hub")) && late.has(changed("/data/with the new hub"))
	})
}

func TestANewServerGetsWhatWasSentWhileItsMountHadNone(t *testing.T) {
	n := newNode(t)
	writer := n.mount("writer", "/data", false)
	n.mount("killed", "/data", false).cancel()
	n.eventually("the hub notices", writer.Alone)
	if !writer.Shows("/data/a") {
		t.Error("the mount between servers is forgotten")
	}
	writer.Broadcast(changed("/data/a"))
	next := n.mount("killed", "/data", true)
	n.eventually("the notice arrives", func() bool { return next.has(changed("/data/a")) })
}

func TestAMountThatWasLongOutOfTouchDistrustsItsWholeOrigin(t *testing.T) {
	n := newNode(t)
	away := n.mount("away", "/data", false)
	away.gate.Lock()
	n.replaceHub()
	n.eventually("it has been away too long", away.wasOutOfTouch)
	away.gate.Unlock()
	n.eventually("it is told", func() bool { return away.has(control.Notice{Kind: control.NoticesLost, Path: "/data"}) })
}

var written = control.Notice{Kind: control.FileChanged, Path: "/data/log", Ino: 7}

// hushedWriter returns a mount whose one neighbour has never looked at the file that it writes.
func (n *node) hushedWriter() (writer, idle *mount) {
	writer, idle = n.mount("writer", "/data", false), n.mount("idle", "/data", false)
	n.eventually("the writer is hushed", func() bool {
		writer.Broadcast(written)
		return writer.interest.skips(written)
	})
	return writer, idle
}

func TestANeighbourHearsOfAFileOnlyOnceUntilItLooksAtIt(t *testing.T) {
	n := newNode(t)
	writer, idle := n.hushedWriter()
	if idle.count() != 1 {
		t.Errorf("the idle mount heard %v", idle.heard)
	}
	idle.look(written.Ino)()
	for range 10 {
		before := idle.count()
		writer.Broadcast(written)
		if idle.count() == before {
			t.Fatal("a change after the look went unheard")
		}
	}
}

func TestANeighbourThatKnowsAFileDoesNotMakeTheOthersHearOfIt(t *testing.T) {
	n := newNode(t)
	writer, idle := n.hushedWriter()
	reader := n.mount("reader", "/data", false)
	reader.look(written.Ino)
	for range 10 {
		writer.Broadcast(written)
	}
	if reader.count() < 10 || idle.count() != 1 {
		t.Errorf("the reader heard %d notices, and the idle mount %d", reader.count(), idle.count())
	}
}

func TestAWriteThatOvertakesALookIsMadeUpFor(t *testing.T) {
	for name, release := range map[string]func(*node){"the hub wakes": func(*node) {}, "the hub is replaced": (*node).replaceHub} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			writer, idle := n.hushedWriter()
			stopped := n.hub
			stopped.mu.Lock()
			idle.look(written.Ino)
			writer.Broadcast(written)
			release(n)
			stopped.mu.Unlock()
			n.eventually("the notice is repeated", func() bool { return idle.count() > 1 })
		})
	}
}

func TestARenameEndsTheIgnoringOfItsNewPath(t *testing.T) {
	n := newNode(t)
	writer, _ := n.hushedWriter()
	writer.Broadcast(control.Notice{Kind: control.Renamed, Path: "/data/old", NewPath: written.Path})
	n.eventually("the writer sends again", func() bool { return !writer.interest.skips(written) })
}
