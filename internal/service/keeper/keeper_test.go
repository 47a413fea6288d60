package keeper

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

// stage is a keeper with a pipe for a device. The test plays its daemon and its servers.
type stage struct {
	t        *testing.T
	keeper   *Keeper
	servers  *control.Conn // the socket that a server is started with
	served   chan error
	warnings []string // what Serve returned; valid once served has been read
}

// visit is a keeper's offer of its mount to a server.
type visit struct {
	*control.Conn
	attach   control.Attach
	held     map[string]*os.File
	lifeline *os.File
}

func (s *stage) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// pipe stays non-blocking when it is sent, as a lifeline does. One from os.Pipe would not.
func (s *stage) pipe() (r, w *os.File) {
	var ends [2]int
	s.must(unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK))
	r = os.NewFile(uintptr(ends[0]), "pipe")
	s.must(r.SetDeadline(time.Now().Add(time.Minute)))
	return r, os.NewFile(uintptr(ends[1]), "pipe")
}

func newStage(t *testing.T) *stage {
	return newStageWith(t, control.MountSpec{Origin: control.Path(t.TempDir())}, control.Protocol)
}

func newStageWith(t *testing.T, mount control.MountSpec, daemonsProtocol int) *stage {
	s := &stage{t: t, served: make(chan error, 1)}
	var err error
	s.keeper, err = Prepare(Options{
		Cache: control.CacheSpec{Dir: control.Path(filepath.Join(t.TempDir(), "cache")), Size: &control.Size{Bytes: 1}},
		Mount: mount,
	})
	s.must(err)
	s.playDaemon(daemonsProtocol)
	s.playServer()
	t.Cleanup(s.keeper.Close)
	device, _ := s.pipe()
	go func() {
		var err error
		s.warnings, err = s.keeper.Serve(mounts.Connection{Device: device})
		s.served <- err
	}()
	return s
}

// playDaemon lets keepers join a daemon that lives until the test ends.
func (s *stage) playDaemon(protocol int) {
	cache := s.keeper.options.Cache
	listener, err := cache.Address.Listen()
	s.must(err)
	lifeline, alive := s.pipe()
	s.t.Cleanup(func() {
		listener.Close()
		alive.Close()
	})
	go control.Accept(listener, slog.Default(), func(conn *control.Conn) {
		hello := control.Hello{Protocol: protocol, Version: "v0.7"}
		_, err := conn.Call(control.Message{Op: control.OpHello, Hello: &hello})
		if err == nil {
			_ = conn.Send(control.Message{Op: control.OpDone, Cache: &cache}, lifeline)
		}
	})
}

// playServer enters this process as the keeper's running server, so that none is started.
func (s *stage) playServer() {
	keepersEnd, serversEnd, err := control.Pair()
	s.must(err)
	s.servers, err = control.FileConn(serversEnd)
	s.must(err)
	self, err := os.FindProcess(os.Getpid())
	s.must(err)
	server := &child{command: ServerCommand, cache: s.keeper.options.Cache.Address, process: self, socket: keepersEnd, exited: make(chan struct{})}
	s.t.Cleanup(func() { close(server.exited) })
	children.Lock()
	defer children.Unlock()
	children.started = append(children.started, server)
}

func (s *stage) accept() *visit {
	s.must(s.servers.SetDeadline(time.Now().Add(time.Minute)))
	_, sockets, err := s.servers.Receive()
	s.must(err)
	conn, err := control.FileConn(sockets[0])
	s.must(err)
	request, err := conn.Answer()
	s.must(err)
	v := &visit{Conn: conn, attach: *request.Attach, held: map[string]*os.File{}}
	for range v.attach.Held {
		message, files, err := conn.Receive()
		s.must(err)
		v.held[message.Key] = files[0]
	}
	return v
}

func (s *stage) admit(v *visit) *visit {
	var theirs *os.File
	theirs, v.lifeline = s.pipe()
	s.must(v.Send(control.Message{Op: control.OpDone}, theirs))
	s.must(theirs.Close())
	if !v.attach.Resume {
		s.must(<-s.served)
	}
	return v
}

func TestASuccessorGetsAllThatWasHeldUpToTheLastMessage(t *testing.T) {
	s := newStage(t)
	first := s.admit(s.accept())
	r, w := s.pipe()
	for i := range 100 {
		s.must(first.Send(control.Message{Op: control.OpHold, Key: strconv.Itoa(i)}, w))
	}
	s.must(first.Send(control.Message{Op: control.OpDrop, Key: "7"}))
	s.must(first.Close())

	second := s.accept()
	if !second.attach.Resume || len(second.held) != 99 || second.held["7"] != nil {
		t.Fatalf("got %+v with %d descriptors", second.attach, len(second.held))
	}
	_, err := second.held["99"].WriteString("x")
	s.must(err)
	_, err = io.ReadFull(r, make([]byte, 1))
	s.must(err)
}

func TestADroppedDescriptorIsClosed(t *testing.T) {
	s := newStage(t)
	server := s.admit(s.accept())
	r, w := s.pipe()
	s.must(server.Send(control.Message{Op: control.OpHold, Key: "k"}, w))
	s.must(w.Close())
	s.must(server.Send(control.Message{Op: control.OpDrop, Key: "k"}))
	if _, err := r.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the pipe gave %v", err)
	}
}

func TestAServerWhoseLifelineEndsIsReplacedThoughItsSocketStays(t *testing.T) {
	s := newStage(t)
	stuck := s.admit(s.accept())
	defer stuck.Close()
	s.must(stuck.lifeline.Close())
	if !s.accept().attach.Resume {
		t.Error("the successor was not told to resume")
	}
}

func TestARefusalIsFinalAtFirstButNotOnResume(t *testing.T) {
	refusal := control.Message{Op: control.OpFailed, Error: "no room"}
	s := newStage(t)
	s.must(s.accept().Send(refusal))
	if err := <-s.served; err == nil || err.Error() != "no room" {
		t.Errorf("the first attach gave %v", err)
	}

	s = newStage(t)
	s.must(s.accept().Close()) // as a server does that is just exiting
	s.must(s.admit(s.accept()).Close())
	s.must(s.accept().Send(refusal))
	s.must(s.accept().Send(control.Message{Op: control.OpEnded, Mount: &control.MountStatus{Opens: 3}}))
	if last := s.keeper.wait(); last.Opens != 3 {
		t.Errorf("the last figures are %+v", last)
	}
}

func TestEndAsksAgainWhenTheServerDiesOverIt(t *testing.T) {
	s := newStage(t)
	first := s.admit(s.accept())
	ended := make(chan error)
	go func() {
		_, err := s.keeper.End(false)
		ended <- err
	}()
	_, err := first.Answer()
	s.must(err)
	s.must(first.Close())

	second := s.admit(s.accept())
	if request, err := second.Answer(); request.Op != control.OpEnd {
		t.Fatalf("the successor got %+v, %v", request, err)
	}
	s.must(second.Send(control.Message{Op: control.OpInUse}))
	if err := <-ended; !errors.Is(err, errInUse) {
		t.Errorf("End gave %v", err)
	}
}

func TestOnlyASoftScratchIsMountedBesideAnotherReleasesDaemon(t *testing.T) {
	size := &control.Size{Bytes: 1 << 20}
	var other OtherDaemonError
	for _, mount := range []control.MountSpec{{Origin: control.Path(t.TempDir())}, {Scratch: size}} {
		err := <-newStageWith(t, mount, control.Protocol+1).served
		if !errors.As(err, &other) || other.Daemon != (control.OtherRelease{PID: os.Getpid(), Version: "v0.7"}) {
			t.Errorf("the mount %+v gave %v", mount, err)
		}
	}

	s := newStageWith(t, control.MountSpec{Scratch: size, SoftScratch: true}, control.Protocol+1)
	s.admit(s.accept())
	other.Dir = string(s.keeper.options.Cache.Dir)
	if !slices.Equal(s.warnings, []string{other.Warning()}) {
		t.Errorf("the soft scratch warned of %q", s.warnings)
	}
}

func TestAChildRefusesAKeeperOfAnotherRelease(t *testing.T) {
	err := RunChild(`{"dir": "/cache"}`, func(control.CacheSpec, *os.File) error {
		t.Error("the child ran")
		return nil
	})
	if err == nil {
		t.Error("the child reported no failure")
	}
}
