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
	var peer *unix.Ucred
	raw, err := socket.SyscallConn()
	if err == nil {
		failed := raw.Control(func(fd uintptr) {
			peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		})
		err = errors.Join(err, failed)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("read the peer's credentials: %w", err), socket.Close())
	}
	return &Conn{Peer: *peer, socket: socket}, nil
}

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
		for _, fd := range fds {
			_ = unix.Close(fd)
		}
		return Message{}, nil, err
	}
	return message, fds, nil
}

// Refusal is the error that a daemon answered with, as opposed to a broken connection.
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

// Status asks a daemon what it serves, and waits that long at most.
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
