package keeper

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

// stage is a keeper with a pipe for a device, and a socket on which the test plays its daemons.
// They are of the first release, so they are offered the mount, as a server would be.
type stage struct {
	t        *testing.T
	keeper   *Keeper
	listener *net.UnixListener
	served   chan error
}

// visit is a keeper's call on one of those daemons.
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

func (s *stage) pipe() (r, w *os.File) {
	r, w, err := os.Pipe()
	s.must(err)
	s.must(r.SetDeadline(time.Now().Add(time.Minute)))
	return r, w
}

func newStage(t *testing.T) *stage {
	s := &stage{t: t, served: make(chan error, 1)}
	var err error
	s.keeper, err = Prepare(Options{
		Cache: control.CacheSpec{Dir: control.Path(filepath.Join(t.TempDir(), "cache")), Size: &control.Size{Bytes: 1}},
		Mount: control.MountSpec{Origin: control.Path(t.TempDir())},
	})
	s.must(err)
	s.listener, err = s.keeper.options.Cache.Address.Listen()
	s.must(err)
	t.Cleanup(func() {
		s.keeper.Close()
		s.listener.Close()
	})
	device, _ := s.pipe()
	go func() {
		_, err := s.keeper.Serve(mounts.Connection{Device: device})
		s.served <- err
	}()
	return s
}

// The server and any daemon that a keeper starts are this binary.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && (os.Args[1] == DaemonCommand || os.Args[1] == ServerCommand) {
		return
	}
	m.Run()
}

func (s *stage) accept() *visit {
	for {
		s.must(s.listener.SetDeadline(time.Now().Add(time.Minute)))
		socket, err := s.listener.AcceptUnix()
		s.must(err)
		conn, err := control.NewConn(socket)
		s.must(err)
		request, err := conn.Call(control.Message{Op: control.OpHello, Hello: &control.Hello{Protocol: control.Protocol}})
		if err != nil {
			continue // It had stopped waiting.
		}
		v := &visit{Conn: conn, attach: *request.Attach, held: map[string]*os.File{}}
		for range v.attach.Held {
			message, files, err := conn.Receive()
			s.must(err)
			v.held[message.Key] = files[0]
		}
		return v
	}
}

func (s *stage) admit(v *visit) *visit {
	inForce := v.attach.Cache
	inForce.Size = &control.Size{Bytes: 99}
	var theirs *os.File
	theirs, v.lifeline = s.pipe()
	s.must(v.Send(control.Message{Op: control.OpDone, Cache: &inForce}, theirs))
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
	if !second.attach.Resume || len(second.held) != 99 || second.held["7"] != nil || s.keeper.inForce.Size.Bytes != 99 {
		t.Fatalf("got %+v with %d descriptors", second.attach, len(second.held))
	}
	_, err := second.held["99"].WriteString("x")
	s.must(err)
	_, err = io.ReadFull(r, make([]byte, 1))
	s.must(err)
}

func TestADroppedDescriptorIsClosed(t *testing.T) {
	s := newStage(t)
	daemon := s.admit(s.accept())
	r, w := s.pipe()
	s.must(daemon.Send(control.Message{Op: control.OpHold, Key: "k"}, w))
	s.must(w.Close())
	s.must(daemon.Send(control.Message{Op: control.OpDrop, Key: "k"}))
	if _, err := r.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the pipe gave %v", err)
	}
}

func TestADaemonWhoseLifelineEndsIsReplacedThoughItsSocketStays(t *testing.T) {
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
	s.must(s.accept().Close()) // as a daemon does that is just exiting
	s.must(s.admit(s.accept()).Close())
	s.must(s.accept().Send(refusal))
	s.must(s.accept().Send(control.Message{Op: control.OpEnded, Mount: &control.MountStatus{Opens: 3}}))
	if last := s.keeper.wait(); last.Opens != 3 {
		t.Errorf("the last figures are %+v", last)
	}
}

func TestEndAsksAgainWhenTheDaemonDiesOverIt(t *testing.T) {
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
