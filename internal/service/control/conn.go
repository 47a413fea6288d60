package control

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/base/peercred"
)

// MaxMessage is the largest message, in bytes. A longer one is refused unread.
const MaxMessage = 1 << 20

const maxFiles = 8

// Conn is one control connection. Any goroutine may send; one at a time receives.
type Conn struct {
	// Peer is the other end's process as the kernel saw it connect or listen.
	Peer unix.Ucred

	socket  *net.UnixConn
	sending sync.Mutex
}

// NewConn takes over a connected socket.
func NewConn(socket *net.UnixConn) (*Conn, error) {
	peer, err := peercred.Of(socket)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("read the peer's credentials: %w", err), socket.Close())
	}
	return &Conn{Peer: peer, socket: socket}, nil
}

// FileConn takes over a descriptor of a connected socket.
func FileConn(file *os.File) (*Conn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(unix.ENOTSOCK, conn.Close())
	}
	return NewConn(socket)
}

// Pair makes a connection whose other end is a descriptor to pass on.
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

// Socket is for a request after which another protocol takes over. Nothing has been read ahead.
func (c *Conn) Socket() *net.UnixConn { return c.socket }

// Send writes a message with duplicates of files.
func (c *Conn) Send(message Message, files ...*os.File) error {
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	defer runtime.KeepAlive(files)
	return c.SendFDs(message, fds...)
}

// SendFDs is Send for bare descriptors.
func (c *Conn) SendFDs(message Message, fds ...int) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	if len(body) > MaxMessage {
		return tooLong(len(body))
	}
	frame := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	n, _, err := c.socket.WriteMsgUnix(frame, rights, nil)
	if err == nil && n < len(frame) {
		_, err = c.socket.Write(frame[n:])
	}
	return err
}

// Receive reads a message and its descriptors, which the caller must close.
func (c *Conn) Receive() (Message, []*os.File, error) {
	message, fds, err := c.ReceiveFDs()
	files := make([]*os.File, len(fds))
	for i, fd := range fds {
		files[i] = os.NewFile(uintptr(fd), "received descriptor")
	}
	return message, files, err
}

// ReceiveFDs is Receive for bare descriptors.
func (c *Conn) ReceiveFDs() (Message, []int, error) {
	var first [1]byte
	rights := make([]byte, unix.CmsgSpace(4*maxFiles))
	n, rightsLen, _, _, err := c.socket.ReadMsgUnix(first[:], rights)
	if err != nil {
		return Message{}, nil, err
	}
	fds := parseRights(rights[:rightsLen])
	message, err := decode(first[:n], c.socket)
	if err != nil {
		CloseFDs(fds)
		return Message{}, nil, err
	}
	return message, fds, nil
}

// Refusal is the error that the other end answered with, as opposed to a broken connection.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Answer reads a message that brings no descriptors. OpFailed comes back as a Refusal.
func (c *Conn) Answer() (Message, error) {
	message, files, err := c.Receive()
	CloseAll(files)
	if err == nil && message.Op == OpFailed {
		err = Refusal(message.Error)
	}
	return message, err
}

// Call sends a request and reads its first answer.
func (c *Conn) Call(request Message) (Message, error) {
	if err := c.Send(request); err != nil {
		return Message{}, err
	}
	return c.Answer()
}

// Status sends OpStatus, and waits that long at most.
func (c *Conn) Status(limit time.Duration) (*Status, error) {
	_ = c.SetDeadline(time.Now().Add(limit))
	answer, err := c.Call(Message{Op: OpStatus})
	return answer.Status, err
}

// SetDeadline bounds every send and receive; the zero time lifts the bound.
func (c *Conn) SetDeadline(t time.Time) error { return c.socket.SetDeadline(t) }

// Close ends the connection.
func (c *Conn) Close() error { return c.socket.Close() }

// CloseAll closes descriptors that nothing was written to.
func CloseAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// CloseFDs is CloseAll for bare descriptors.
func CloseFDs(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

// decode reads one frame, whose first bytes have been read already.
func decode(start []byte, rest io.Reader) (Message, error) {
	var header [4]byte
	if _, err := io.ReadFull(rest, header[copy(header[:], start):]); err != nil {
		return Message{}, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > MaxMessage {
		return Message{}, tooLong(int(size))
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(rest, body); err != nil {
		return Message{}, err
	}
	var message Message
	err := json.Unmarshal(body, &message)
	return message, err
}

func tooLong(size int) error {
	return fmt.Errorf("a control message of %d bytes is over the limit of %d", size, MaxMessage)
}

func parseRights(rights []byte) (all []int) {
	parts, _ := unix.ParseSocketControlMessage(rights)
	for i := range parts {
		fds, _ := unix.ParseUnixRights(&parts[i])
		all = append(all, fds...)
	}
	return all
}
