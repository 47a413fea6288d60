package cache

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
)

// daemon is a ledger that a test can restart.
type daemon struct {
	t       *testing.T
	dir     string
	limit   int64
	current atomic.Pointer[Ledger]
}

func startDaemon(t *testing.T, limit int64) *daemon {
	d := &daemon{t: t, dir: t.TempDir(), limit: limit}
	d.start()
	t.Cleanup(d.stop)
	return d
}

func (d *daemon) start() { d.current.Store(openLedger(d.dir, d.limit)) }

func (d *daemon) ledger() *Ledger { return d.current.Load() }

func (d *daemon) stop() {
	if c := d.current.Swap(nil); c != nil {
		c.Close()
	}
}

// lockMount does what a keeper does for as long as its mount lives.
func (d *daemon) lockMount(id string) (end func()) {
	path := filepath.Join(d.dir, "mounts", id)
	must(d.t, os.MkdirAll(path, 0o700))
	dir, err := os.Open(path)
	must(d.t, err)
	must(d.t, unix.Flock(int(dir.Fd()), unix.LOCK_EX))
	end = func() { _ = dir.Close() }
	d.t.Cleanup(end)
	return end
}

// server is a client whose connection passes through a relay, so that a test can stop or cut it.
type server struct {
	*Cache
	running sync.RWMutex // held for writing while nothing passes

	mu     sync.Mutex
	cut    bool
	relays []net.Conn
}

func (d *daemon) connect(id string) *server {
	s := &server{}
	s.Cache = Connect(Options{
		Dir: d.dir, ID: id, Log: slog.New(slog.DiscardHandler), Dial: func(context.Context) (*rpc.Conn, error) { return s.dial(d) },
	})
	d.t.Cleanup(s.Close)
	<-s.Ready()
	return s
}

func (s *server) dial(d *daemon) (*rpc.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	owner := d.current.Load()
	if owner == nil || s.cut {
		return nil, unix.ECONNREFUSED
	}
	client, near, err := socketPair()
	far, served, farErr := socketPair()
	if err != nil || farErr != nil {
		return nil, errors.Join(err, farErr)
	}
	s.relays = append(s.relays, near, far)
	conn, err := rpc.NewConn(served)
	if err != nil {
		return nil, err
	}
	conn.Start(owner.Handlers(conn)...)
	go s.relay(far, near)
	go s.relay(near, far)
	return rpc.NewConn(client)
}

func (s *server) relay(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		s.running.RLock()
		s.running.RUnlock() //nolint:staticcheck // Passing the lock is the wait.
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

// stall looks to each side as if the other had got SIGSTOP.
func (s *server) stall() (resume func()) {
	s.running.Lock()
	return s.running.Unlock
}

// disconnect looks to the ledger as if the server had been killed, unless reconnect is called.
func (s *server) disconnect() (reconnect func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cut = true
	for _, conn := range s.relays {
		_ = conn.Close()
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.cut = false
	}
}

func (s *server) awaitLedger(t *testing.T) {
	t.Helper()
	eventually(t, "the ledger answers", func() bool { return s.State().Fault == "" && s.Room().given })
}

func socketPair() (a, b *net.UnixConn, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	var conns [2]*net.UnixConn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		conn, connErr := net.FileConn(file)
		conns[i], _ = conn.(*net.UnixConn)
		err = errors.Join(err, connErr, file.Close())
	}
	return conns[0], conns[1], err
}
