package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"stagefs/internal/sys/await"
	"stagefs/internal/sys/proc"
)

// ErrNoAnswer means that no trusted process answered at an address.
var ErrNoAnswer = errors.New("nothing answers")

// OtherRelease is the error for a process that speaks another [Protocol].
type OtherRelease struct {
	PID     int    // zero in another PID namespace
	Version string // may be empty
}

func (o OtherRelease) Error() string {
	details := []string{"another release of stagefs"}
	if o.Version != "" {
		details = append(details, "version "+o.Version)
	}
	if o.PID != 0 {
		details = append(details, fmt.Sprint("process ", o.PID))
	}
	return strings.Join(details, ", ")
}

// Silent is ErrNoAnswer from a trusted process that listens and does not greet.
type Silent struct {
	PID     int  // zero in another PID namespace
	Stopped bool // by a signal, so there was no point in waiting
}

func (s Silent) Error() string {
	if s.Stopped {
		return fmt.Sprintf("process %d does not answer, because it is stopped", s.PID)
	}
	return fmt.Sprintf("process %d does not answer", s.PID)
}

func (Silent) Unwrap() error { return ErrNoAnswer }

// IsAbsence tells an address where no trusted process listens from one where a process is silent.
func IsAbsence(err error) bool { return errors.Is(err, ErrNoAnswer) && !errors.As(err, new(Silent)) }

// Names lists the sockets at the address, whoever has bound them.
func (a Address) Names() ([]string, error) {
	names, err := proc.UnixSockets(string(a) + "/")
	if err != nil {
		return nil, fmt.Errorf("look for stagefs's sockets: %w", err)
	}
	return names, nil
}

// Dial connects to the first process at the address that greets and is run by one of the trusted
// users. With no such socket it gives ErrNoAnswer at once. Otherwise ctx bounds the wait.
func (a Address) Dial(ctx context.Context, trusted ...uint32) (*Conn, error) {
	names, err := a.Names()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conns := make(chan *Conn)
	failures := make(chan error, len(names))
	for _, name := range names {
		go func() {
			conn, err := DialName(ctx, name, trusted...)
			if err != nil {
				failures <- err
				return
			}
			select {
			case conns <- conn:
			case <-ctx.Done():
				conn.Close()
				failures <- Silent{PID: int(conn.Peer.Pid)}
			}
		}()
	}
	err = ErrNoAnswer
	for range names {
		select {
		case conn := <-conns:
			return conn, nil
		case failure := <-failures:
			if !IsAbsence(failure) { // Any other failure says more.
				err = failure
			}
		}
	}
	return nil, err
}

// Await is Dial for our own user's process, which may be about to start. It looks again until ctx ends.
func (a Address) Await(ctx context.Context) (*Conn, error) {
	for pauses := NewPauses(); ; {
		conn, err := a.Dial(ctx, uint32(os.Geteuid()))
		if !IsAbsence(err) || !pauses.Wait(ctx) {
			return conn, err
		}
	}
}

// DialName is Dial for one socket.
func DialName(ctx context.Context, name string, trusted ...uint32) (*Conn, error) {
	conn, err := connect(name)
	if err != nil {
		return nil, err
	}
	err = ErrNoAnswer
	if conn.isTrusted(trusted) {
		err = conn.awaitGreeting(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	if !conn.FromOwner() {
		conn.decoder.limit = maxStrangerReply
	}
	return conn, nil
}

func connect(name string) (*Conn, error) {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: name})
	if err != nil {
		return nil, ErrNoAnswer
	}
	return NewConn(socket)
}

// HolderOf returns the process that listens at a name, if it is our own user's. It needs no answer
// from that process, whose id is zero in another PID namespace.
func HolderOf(name string) (pid int, found bool) {
	conn, err := connect(name)
	if err != nil {
		return 0, false
	}
	defer conn.Close()
	return int(conn.Peer.Pid), conn.FromSameUser()
}

// isTrusted reports whether the peer is one of those users. Inside the user namespace of `run`, root
// has no uid and is recognised through /proc. A job there may be using a prolog's mounts.
func (c *Conn) isTrusted(trusted []uint32) bool {
	if slices.Contains(trusted, c.Peer.Uid) {
		return true
	}
	return slices.Contains(trusted, 0) && proc.MapsOneUser() && proc.IsNodesRoot(int(c.Peer.Pid))
}

// awaitGreeting does not wait for a process that cannot write. A killed process still has its sockets
// while a thread of it is stuck or frozen.
func (c *Conn) awaitGreeting(ctx context.Context) error {
	pid := int(c.Peer.Pid)
	greeted := make(chan error, 1)
	go func() { greeted <- c.checkGreeting() }()
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	for {
		select {
		case err := <-greeted:
			return err
		case <-ctx.Done():
			return Silent{PID: pid}
		case <-look.C:
		}
		switch {
		case proc.Killed(pid):
			return ErrNoAnswer
		case proc.StateOf(pid) == proc.Stopped:
			return Silent{PID: pid, Stopped: true}
		}
	}
}

func (c *Conn) checkGreeting() error {
	g, err := readGreeting(c.socket)
	switch {
	case err == nil && g.Error != "":
		return Refusal(g.Error)
	case err != nil || g.Hello == nil:
		return ErrNoAnswer
	case g.Hello.Protocol != Protocol:
		return OtherRelease{PID: int(c.Peer.Pid), Version: g.Hello.Version}
	}
	if g.Hello.Separate {
		c.separateBodies()
	}
	return nil
}

// Pauses paces the tries to reach a process. They begin at a millisecond, since a process that is
// starting takes a few, and grow to a [Heartbeat].
type Pauses struct{ backoff.ExponentialBackOff }

// NewPauses begins a series of tries.
func NewPauses() *Pauses {
	return &Pauses{backoff.ExponentialBackOff{
		InitialInterval: time.Millisecond, MaxInterval: Heartbeat, Multiplier: 1.15, RandomizationFactor: 0.5,
	}}
}

// Wait makes the next pause, and reports false if ctx has ended.
func (p *Pauses) Wait(ctx context.Context) bool {
	await.Closed(p.NextBackOff(), ctx.Done())
	return ctx.Err() == nil
}

// Redial keeps a connection until ctx ends. It calls converse with each, which returns at that
// connection's end, and failed for each try that gave none.
func Redial(ctx context.Context, dial func(context.Context) (*Conn, error), converse func(*Conn), failed func(error)) {
	for pauses := NewPauses(); ctx.Err() == nil; pauses.Wait(ctx) {
		conn, err := dial(ctx)
		if err != nil {
			failed(err)
			continue
		}
		go conn.closeWhenNeedless(ctx)
		converse(conn)
		conn.Close()
		if conn.heard.Load() != 0 {
			pauses.Reset()
		}
	}
}

// closeWhenNeedless closes the connection when ctx ends, or when the peer turns out to have been
// killed. Its socket stays open for as long as a thread of it is stuck or frozen.
func (c *Conn) closeWhenNeedless(ctx context.Context) {
	defer c.Close()
	look := time.NewTicker(Silence)
	defer look.Stop()
	for time.Since(c.lastHeard()) < Silence || !proc.Killed(int(c.Peer.Pid)) {
		select {
		case <-ctx.Done():
			return
		case <-c.Done():
			return
		case <-look.C:
		}
	}
}

// InProcess returns a way to dial handlers of this very process.
func InProcess(handlers func(*Conn) []Handler) func(context.Context) (*Conn, error) {
	return func(context.Context) (*Conn, error) {
		ours, file, err := Pair()
		if err != nil {
			return nil, err
		}
		theirs, err := FileConn(file)
		if err != nil {
			ours.Close()
			return nil, err
		}
		theirs.Start(handlers(theirs)...)
		return ours, nil
	}
}
