package rpc

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrClosed means that the connection has ended.
var ErrClosed = errors.New("the connection has ended")

// Conn is one connection. It is safe for concurrent use. Nothing is read from it until Start, Serve
// or the first call.
type Conn struct {
	// Peer is the other end's process, as the kernel saw it connect, listen or make the pair.
	Peer unix.Ucred

	socket *net.UnixConn
	raw    syscall.RawConn
	opened time.Time
	heard  atomic.Int64 // how long after opened the last frame came; zero before the first

	turn    chan struct{} // holds a token while no frame is being written
	encoder encoder       // belongs to whoever has that token

	reading  sync.Once
	decoder  decoder
	maxCalls int32           // zero for no limit
	calls    atomic.Int32    // those of the peer that are not yet answered
	answered sync.WaitGroup  // waits for the same
	ctx      context.Context // ends when nothing more will be read
	end      context.CancelCauseFunc

	mu       sync.Mutex
	lastCall uint64
	pending  map[uint64]func(header) error // each reads the reply to one call
}

// NewConn takes over a connected socket.
func NewConn(socket *net.UnixConn) (*Conn, error) {
	c := &Conn{socket: socket, opened: time.Now(), turn: make(chan struct{}, 1), pending: map[uint64]func(header) error{}}
	c.turn <- struct{}{}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	c.decoder.socket = socketReader{socket: socket, rights: make([]byte, unix.CmsgSpace(4*MaxDescriptors))}
	c.decoder.input = bufio.NewReader(&c.decoder.socket)
	c.decoder.limit = maxMessage
	if err := c.identifyPeer(); err != nil {
		return nil, errors.Join(fmt.Errorf("read the peer's credentials: %w", err), socket.Close())
	}
	return c, nil
}

func (c *Conn) identifyPeer() (err error) {
	c.raw, err = c.socket.SyscallConn()
	if err != nil {
		return err
	}
	closed := c.raw.Control(func(fd uintptr) { c.Peer, err = PeerOf(int(fd)) })
	return errors.Join(closed, err)
}

// PeerOf returns the credentials of a bare socket's peer.
func PeerOf(socket int) (unix.Ucred, error) {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return unix.Ucred{}, err
	}
	return *peer, nil
}

// FileConn takes over a descriptor of a connected socket.
func FileConn(file *os.File) (*Conn, error) {
	defer file.Close()
	socket, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	local, ok := socket.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("the descriptor is not a Unix socket"), socket.Close())
	}
	return NewConn(local)
}

// Pair makes a connection whose other end is a descriptor to pass on. Neither end greets.
func Pair() (ours *Conn, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs = os.NewFile(uintptr(pair[1]), "socket")
	ours, err = FileConn(os.NewFile(uintptr(pair[0]), "socket"))
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// FromSameUser reports whether the other end runs as this process's user.
func (c *Conn) FromSameUser() bool { return int(c.Peer.Uid) == os.Geteuid() }

// FromOwner reports whether the other end is this process's user, or root.
func (c *Conn) FromOwner() bool { return c.Peer.Uid == 0 || c.FromSameUser() }

// Start reads the connection in the background, and gives each message to its handler. A call
// without one is refused, and an event without one is ignored. Only the first Start counts.
func (c *Conn) Start(handlers ...Handler) {
	c.reading.Do(func() {
		go func() {
			err := c.read(handlers)
			c.decoder.close()
			c.end(fmt.Errorf("%w: %w", ErrClosed, err))
			_ = c.socket.Close()
		}()
	})
}

// Serve is Start, and returns when the connection has ended.
func (c *Conn) Serve(handlers ...Handler) {
	c.Start(handlers...)
	<-c.Done()
}

func (c *Conn) read(handlers []Handler) error {
	for {
		h, err := c.decoder.next()
		if err != nil {
			return err
		}
		c.heard.Store(int64(max(1, time.Since(c.opened))))
		switch h.kind {
		case kindReply, kindRefusal:
			err = c.readReply(h)
		default:
			err = c.dispatch(h, handlers)
		}
		if err != nil {
			return err
		}
	}
}

// Done is closed when the connection has ended, and all its messages have reached their handlers.
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Context ends when Done is closed.
func (c *Conn) Context() context.Context { return c.ctx }

// lastHeard is when the last frame came, or else when the connection was made.
func (c *Conn) lastHeard() time.Time { return c.opened.Add(time.Duration(c.heard.Load())) }

// Drain ends the connection once all that has arrived is read. It is for a peer that has died, but
// whose socket a stuck thread keeps open.
func (c *Conn) Drain() {
	_ = c.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
}

// Close ends the connection. What has been sent still arrives.
func (c *Conn) Close() {
	c.reading.Do(func() { c.end(ErrClosed) })
	_ = c.socket.Close()
}
