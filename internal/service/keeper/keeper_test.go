package keeper

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/test/node"
)

// stage is a keeper with a pipe for a device. The test plays its daemon and its servers.
type stage struct {
	t        *testing.T
	keeper   *Keeper
	server   *child // stands for this process
	offers   chan *visit
	served   chan error
	warnings []string // what Serve returned; valid once served has been read
}

// visit is a keeper's offer of its mount to a server.
type visit struct {
	*rpc.Conn
	attach   control.AttachRequest
	answer   rpc.Responder[rpc.Empty]
	held     map[string]*os.File
	withheld *os.File
	ends     chan rpc.Responder[control.EndReply]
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
	return newStageWith(t, control.MountSpec{Origin: control.Path(t.TempDir())}, (*stage).playDaemon)
}

func newStageWith(t *testing.T, mount control.MountSpec, playDaemon func(*stage)) *stage {
	s := &stage{t: t, served: make(chan error, 1), offers: make(chan *visit, 1)}
	var err error
	s.keeper, err = Prepare(Options{
		Cache: control.CacheSpec{Dir: control.Path(filepath.Join(t.TempDir(), "cache")), Size: &control.Size{Bytes: 1}},
		Mount: mount,
	})
	s.must(err)
	playDaemon(s)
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
func (s *stage) playDaemon() {
	cache := s.keeper.options.Cache
	listener, err := cache.Address.Listen()
	s.must(err)
	lifeline, alive := s.pipe()
	s.t.Cleanup(func() {
		listener.Close()
		alive.Close()
	})
	join := control.Join.Handle(func(context.Context, control.JoinRequest) (control.Welcome, error) {
		return control.Welcome{Cache: cache, Descriptors: rpc.Files(lifeline)}, nil
	})
	go listener.Serve(rpc.Service{Admit: func(*rpc.Conn) error { return nil }, Serve: func(conn *rpc.Conn) { conn.Serve(join) }})
}

func (s *stage) playOtherDaemon() {
	stop, err := node.PlayOtherDaemon(string(s.keeper.options.Cache.Dir), "v0.7")
	s.must(err)
	s.t.Cleanup(stop)
}

// playServer enters this process as the keeper's running server, so that none is started.
func (s *stage) playServer() {
	connect := control.Connect.Handle(func(handover control.Handover) { s.takeOffer(handover.TakeFiles()[0]) })
	socket, err := rpc.InProcess(func(*rpc.Conn) []rpc.Handler { return []rpc.Handler{connect} })(s.t.Context())
	s.must(err)
	self, err := os.FindProcess(os.Getpid())
	s.must(err)
	server := &child{
		command: ServerCommand, cache: s.keeper.options.Cache.Address, process: self, socket: socket,
		exited: make(chan struct{}), dead: make(chan struct{}, 1),
	}
	s.server = server
	s.t.Cleanup(func() { close(server.exited) })
	children.Lock()
	defer children.Unlock()
	children.started = append(children.started, server)
}

func (s *stage) takeOffer(socket *os.File) {
	conn, err := rpc.FileConn(socket)
	if err != nil {
		s.t.Error(err)
		return
	}
	v := &visit{Conn: conn, held: map[string]*os.File{}, ends: make(chan rpc.Responder[control.EndReply], 1)}
	conn.Start(
		control.Hold.Handle(func(held control.Held) { v.held[held.Key] = held.TakeFiles()[0] }),
		control.End.HandleInOrder(func(_ control.EndRequest, r rpc.Responder[control.EndReply]) { v.ends <- r }),
		control.Attach.HandleInOrder(func(request control.AttachRequest, r rpc.Responder[rpc.Empty]) {
			v.withheld = request.TakeFiles()[control.FileWithheld]
			v.attach, v.answer = request, r
			s.offers <- v
		}),
	)
}

func (s *stage) accept() *visit { return <-s.offers }

func (s *stage) hold(v *visit, key string, file *os.File) {
	s.must(control.Hold.Push(v.Conn, control.Held{Key: key, Descriptors: rpc.Files(file)}))
}

func (s *stage) admit(v *visit) *visit {
	v.answer.Reply(rpc.Empty{})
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
		s.hold(first, strconv.Itoa(i), w)
	}
	s.must(control.Drop.Push(first.Conn, "7"))
	first.Close()

	second := s.accept()
	if !second.attach.Resume || len(second.held) != 99 || second.held["7"] != nil {
		t.Fatalf("got %+v with %d descriptors", second.attach, len(second.held))
	}
	_, err := second.held["99"].WriteString("x")
	s.must(err)
	_, err = io.ReadFull(r, make([]byte, 1))
	s.must(err)
}

func TestASuccessorGetsNoDescriptorOfWhichTheLastServerHadNewsLeft(t *testing.T) {
	s := newStage(t)
	first := s.admit(s.accept())
	_, w := s.pipe()
	s.hold(first, "outdated", w)
	s.hold(first, "good", w)
	_, err := first.withheld.WriteAt([]byte("outdated\x00"), 0)
	s.must(err)
	first.Close()
	if held := s.accept().held; len(held) != 1 || held["good"] == nil {
		t.Errorf("the successor got %v", held)
	}
}

func TestTasksMountOnOnePointInTurn(t *testing.T) {
	point := t.TempDir()
	var inside atomic.Int32
	var tasks sync.WaitGroup
	for range 8 {
		tasks.Go(func() {
			defer takeTurn(point)()
			if inside.Add(1) > 1 {
				t.Error("two have the turn")
			}
			_, _ = mounts.Read() // Some work, during which the others try.
			inside.Add(-1)
		})
	}
	tasks.Wait()
}

func TestADroppedDescriptorIsClosed(t *testing.T) {
	s := newStage(t)
	server := s.admit(s.accept())
	r, w := s.pipe()
	s.hold(server, "k", w)
	s.must(w.Close())
	s.must(control.Drop.Push(server.Conn, "k"))
	if _, err := r.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the pipe gave %v", err)
	}
}

func TestAServerWhoseLifelineEndsIsReplacedThoughItsSocketStays(t *testing.T) {
	s := newStage(t)
	stuck := s.admit(s.accept())
	defer stuck.Close()
	s.server.dead <- struct{}{}
	if !s.accept().attach.Resume {
		t.Error("the successor was not told to resume")
	}
}

func TestARefusalIsFinalAtFirstButNotOnResume(t *testing.T) {
	refusal := errors.New("no room")
	s := newStage(t)
	s.accept().answer.Refuse(refusal)
	if err := <-s.served; err == nil || err.Error() != "no room" {
		t.Errorf("the first attach gave %v", err)
	}

	s = newStage(t)
	s.accept().Close() // as a server does that is just exiting
	s.admit(s.accept()).Close()
	s.accept().answer.Refuse(refusal)
	s.must(control.Ended.Push(s.accept().Conn, control.MountStatus{Opens: 3}))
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
	<-first.ends
	first.Close()

	second := s.admit(s.accept())
	(<-second.ends).Reply(control.EndReply{InUse: true})
	if err := <-ended; !errors.Is(err, errInUse) {
		t.Errorf("End gave %v", err)
	}
}

func TestOnlyASoftScratchIsMountedBesideAnotherReleasesDaemon(t *testing.T) {
	size := &control.Size{Bytes: 1 << 20}
	var other OtherDaemonError
	for _, mount := range []control.MountSpec{{Origin: control.Path(t.TempDir())}, {Scratch: size}} {
		err := <-newStageWith(t, mount, (*stage).playOtherDaemon).served
		if !errors.As(err, &other) || other.Daemon != (rpc.OtherRelease{PID: os.Getpid(), Version: "v0.7"}) {
			t.Errorf("the mount %+v gave %v", mount, err)
		}
	}

	s := newStageWith(t, control.MountSpec{Scratch: size, SoftScratch: true}, (*stage).playOtherDaemon)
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

func TestAnotherUsersSocketIsNoRivalForAMountPoint(t *testing.T) {
	address := rpc.Address("@stagefs-test/" + strconv.Itoa(os.Getpid()))
	var squatter *rpc.Listener
	var err error
	node.OnThreadOfUser(t, func() { squatter, err = address.Listen() })
	if err != nil {
		t.Fatal(err)
	}
	defer squatter.Close()
	if rival := firstRival(address, ""); rival != "" {
		t.Errorf("a mount would wait for %s", rival)
	}
}
