package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"stagefs/internal/base/proc"
)

// ErrNoAnswer means that no trusted process answered at an address.
var ErrNoAnswer = errors.New("nothing answers")

// OtherRelease is the error for a process that speaks another [Protocol].
type OtherRelease struct {
	PID     int    // zero in another PID namespace
	Version string // empty for a keeper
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

// Silence is ErrNoAnswer from a trusted process that listens and does not greet.
type Silence struct {
	PID     int  // zero in another PID namespace
	Stopped bool // by a signal, so there was no point in waiting
}

func (s Silence) Error() string {
	if s.Stopped {
		return fmt.Sprintf("process %d does not answer, because it is stopped", s.PID)
	}
	return fmt.Sprintf("process %d does not answer", s.PID)
}

func (Silence) Unwrap() error { return ErrNoAnswer }

// stateEvery is how often a silent process is looked at, to see whether it has stopped or died.
const stateEvery = 20 * time.Millisecond

// Dial connects to the process at the address that is run by one of the trusted users, and
// reads its Hello. With no such socket it gives ErrNoAnswer at once. Otherwise ctx bounds the wait.
func (a Address) Dial(ctx context.Context, trusted ...uint32) (*Conn, error) {
	names, err := a.names()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conns := make(chan *Conn)
	failures := make(chan error, len(names))
	for _, name := range names {
		go func() {
			conn, err := connect(ctx, name, trusted)
			if err != nil {
				failures <- err
				return
			}
			select {
			case conns <- conn:
			case <-ctx.Done():
				_ = conn.Close()
				failures <- Silence{PID: int(conn.Peer.Pid)}
			}
		}()
	}
	err = ErrNoAnswer
	for range names {
		select {
		case conn := <-conns:
			return conn, nil
		case failure := <-failures:
			if !isAbsence(failure) { // Any other failure says more.
				err = failure
			}
		}
	}
	return nil, err
}

// Await is Dial for our own user's process, which may be about to start. It looks again until ctx ends.
func (a Address) Await(ctx context.Context) (*Conn, error) {
	for began := time.Now(); ; {
		conn, err := a.Dial(ctx, uint32(os.Geteuid()))
		if !isAbsence(err) {
			return conn, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(min(2*time.Millisecond+time.Since(began)/8, time.Second)):
		}
	}
}

// isAbsence tells an address where no trusted process listens from one where a process is silent.
func isAbsence(err error) bool { return errors.Is(err, ErrNoAnswer) && !errors.As(err, new(Silence)) }

func (a Address) names() ([]string, error) {
	names, err := proc.UnixSockets(string(a) + "/")
	if err != nil {
		return nil, fmt.Errorf("look for stagefs's sockets: %w", err)
	}
	return names, nil
}

// connect dials one socket, checks who listens there, and reads its Hello.
func connect(ctx context.Context, name string, trusted []uint32) (*Conn, error) {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: name})
	if err != nil {
		return nil, ErrNoAnswer
	}
	conn, err := NewConn(socket)
	if err != nil {
		return nil, err
	}
	err = ErrNoAnswer
	if conn.isTrusted(trusted) {
		err = conn.readHello(ctx)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// isTrusted reports whether the peer is one of those users. Inside the user namespace of `run`, root
// has no uid and is recognised through /proc. A job there may be using a prolog's mounts.
func (c *Conn) isTrusted(trusted []uint32) bool {
	if slices.Contains(trusted, c.Peer.Uid) {
		return true
	}
	return slices.Contains(trusted, 0) && proc.MapsOneUser() && proc.IsNodesRoot(int(c.Peer.Pid))
}

func (c *Conn) readHello(ctx context.Context) error {
	var message Message
	read := make(chan error, 1)
	go func() {
		var err error
		message, err = c.Answer()
		read <- err
	}()
	err := c.awaitPeer(ctx, read)
	switch {
	case errors.As(err, new(Refusal)), errors.As(err, new(Silence)):
		return err
	case err != nil || message.Hello == nil:
		return ErrNoAnswer
	case message.Hello.Protocol != Protocol:
		return OtherRelease{PID: int(c.Peer.Pid), Version: message.Hello.Version}
	}
	return nil
}

// awaitPeer waits for the result of a read, but not from a process that cannot write. A killed
// process with a stuck thread still has its sockets.
func (c *Conn) awaitPeer(ctx context.Context, read <-chan error) error {
	pid := int(c.Peer.Pid)
	look := time.NewTicker(stateEvery)
	defer look.Stop()
	for {
		select {
		case err := <-read:
			return err
		case <-ctx.Done():
			return Silence{PID: pid}
		case <-look.C:
		}
		switch proc.StateOf(pid) {
		case proc.Stopped:
			return Silence{PID: pid, Stopped: true}
		case proc.Lingering, proc.Zombie:
			return ErrNoAnswer
		}
	}
}
