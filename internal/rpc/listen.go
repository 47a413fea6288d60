package rpc

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// greeting is a listener's first message, as JSON after its length in four bytes. Every release
// reads this form, and can thus name a process that it cannot work with.
type greeting struct {
	Hello *hello `json:"hello,omitempty"`
	Op    string `json:"op"`
	Error string `json:"error,omitempty"` // why the caller is refused
}

type hello struct {
	Protocol int    `json:"protocol"`
	Version  string `json:"version"`
	// Separate makes each body a gob stream of its own. A decoder remembers every type that it is
	// told of, so a stranger could grow a lasting one without bound.
	Separate bool `json:"separate,omitempty"`
}

// maxGreeting is the longest greeting, in bytes.
const maxGreeting = 4096

// write does not block, since a new socket has room for a greeting.
func (g greeting) write(socket net.Conn) error {
	text, err := json.Marshal(g)
	if err != nil {
		return err
	}
	_, err = socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...))
	return err
}

func readGreeting(socket net.Conn) (g greeting, err error) {
	var length [4]byte
	if _, err := io.ReadFull(socket, length[:]); err != nil {
		return g, err
	}
	text := make([]byte, min(binary.BigEndian.Uint32(length[:]), maxGreeting))
	if _, err := io.ReadFull(socket, text); err != nil {
		return g, err
	}
	return g, json.Unmarshal(text, &g)
}

// Address is the start of an abstract socket's name, such as "@stagefs/mount/0:52".
type Address string

// Listener is a socket at an Address.
type Listener struct {
	socket    *net.UnixListener
	strangers atomic.Int32
}

// Listen binds a new name at the address.
func (a Address) Listen() (*Listener, error) {
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: string(a) + "/" + rand.Text()})
	if err != nil {
		return nil, err
	}
	return &Listener{socket: socket}, nil
}

// FileListener takes over a descriptor that came from [Listener.File].
func FileListener(file *os.File) (*Listener, error) {
	defer file.Close()
	socket, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	local, ok := socket.(*net.UnixListener)
	if !ok {
		return nil, errors.Join(errors.New("the listener is not a Unix socket"), socket.Close())
	}
	return &Listener{socket: local}, nil
}

// File returns a duplicate of the socket, for another process to accept on.
func (l *Listener) File() (*os.File, error) { return l.socket.File() }

// Name is the socket's whole name.
func (l *Listener) Name() string { return l.socket.Addr().String() }

// Close stops listening. Connections that have been accepted go on.
func (l *Listener) Close() { _ = l.socket.Close() }

// Service is what a listener offers.
type Service struct {
	Version string // of stagefs, for the error of a caller from another release
	// Admit returns the reason to refuse a caller, or nil. It must not wait.
	Admit func(*Conn) error
	// Serve runs on a goroutine of its own for each caller, whose connection is closed afterwards.
	Serve func(*Conn)
}

// Serve greets and serves callers until the listener is closed.
func (l *Listener) Serve(service Service) {
	for {
		socket, err := l.socket.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // Out of descriptors, most likely.
			time.Sleep(lookEvery)
			continue
		}
		if conn, err := NewConn(socket); err == nil {
			l.greet(conn, service)
		}
	}
}

func (l *Listener) greet(conn *Conn, service Service) {
	stranger := !conn.FromOwner()
	err := service.Admit(conn)
	if err == nil && stranger && l.strangers.Load() >= maxStrangers {
		err = fmt.Errorf("%d commands are talking to process %d already. Try again when some have ended", maxStrangers, os.Getpid())
	}
	if err != nil {
		_ = greeting{Op: "failed", Error: err.Error()}.write(conn.socket)
		conn.Close()
		return
	}
	if stranger {
		l.strangers.Add(1)
		conn.distrust()
	}
	// If the caller has gone, Serve finds the connection's end.
	_ = greeting{Op: "hello", Hello: &hello{Protocol: Protocol, Version: service.Version, Separate: stranger}}.write(conn.socket)
	go func() {
		idle := time.AfterFunc(SendLimit, conn.closeIfUnheard)
		service.Serve(conn)
		idle.Stop()
		conn.Close()
		if stranger { // Its calls may go on after it has hung up.
			<-conn.Done()
			conn.answered.Wait()
			l.strangers.Add(-1)
		}
	}()
}

// distrust bounds what a stranger can make this process hold.
func (c *Conn) distrust() {
	c.separateBodies()
	c.maxCalls = maxStrangerCalls
	c.decoder.limit = MaxStrangerMessage
	c.decoder.socket.rights = nil
}

func (c *Conn) separateBodies() {
	c.encoder.separate = true
	c.decoder.separate = true
}

func (c *Conn) closeIfUnheard() {
	if c.heard.Load() == 0 {
		c.Close()
	}
}
