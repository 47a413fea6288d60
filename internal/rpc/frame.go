package rpc

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"io"
	"net"
)

type kind uint8

const (
	kindEvent kind = iota + 1
	kindCall
	kindReply
	kindRefusal // a reply whose body is the text of an error
)

// The header's fields are at these offsets. The method's name and the body follow it.
const (
	atLength      = 0 // of the name and the body, in four bytes
	atKind        = 4
	atDescriptors = 5 // one of the values below
	atNameLength  = 6
	atCall        = 7 // in eight bytes
	headerSize    = 15
)

const (
	noDescriptors = iota
	descriptorsAttached
	descriptorsWithdrawn // the sender gave up waiting before they were in the socket
)

// keptBuffer is the largest buffer that a connection keeps from one frame to the next.
const keptBuffer = 64 << 10

type header struct {
	kind   kind
	call   uint64 // ties a reply to its call
	method string
}

// encoder makes the frames of one direction.
type encoder struct {
	separate bool // each body is a gob stream of its own
	buffer   bytes.Buffer
	stream   *gob.Encoder
}

// encode returns a frame, which is valid until the next call.
func (e *encoder) encode(h header, body any) ([]byte, error) {
	if e.stream == nil || e.separate {
		e.stream = gob.NewEncoder(&e.buffer)
	}
	var fixed [headerSize]byte
	fixed[atKind] = byte(h.kind)
	fixed[atNameLength] = byte(len(h.method))
	binary.BigEndian.PutUint64(fixed[atCall:], h.call)
	e.buffer.Reset()
	e.buffer.Write(fixed[:])
	e.buffer.WriteString(h.method)
	if err := e.stream.Encode(body); err != nil {
		return nil, fmt.Errorf("encode %T: %w", body, err)
	}
	frame := e.buffer.Bytes()
	binary.BigEndian.PutUint32(frame[atLength:], uint32(len(frame)-headerSize))
	if len(frame) > keptBuffer {
		e.buffer = bytes.Buffer{}
	}
	return frame, nil
}

// decoder reads the frames of one direction.
type decoder struct {
	limit    uint32
	separate bool
	socket   socketReader
	input    *bufio.Reader
	stream   *gob.Decoder
	fixed    [headerSize]byte
	body     bytes.Buffer
	fds      []int // of the frame in body
}

// next reads a frame. decode must follow.
func (d *decoder) next() (header, error) {
	if _, err := io.ReadFull(d.input, d.fixed[:]); err != nil {
		return header{}, err
	}
	if d.fixed[atDescriptors] == descriptorsAttached {
		CloseFDs(d.fds)
		d.fds = d.socket.fds
		d.socket.fds = nil
	}
	length := binary.BigEndian.Uint32(d.fixed[atLength:])
	if length > d.limit {
		return header{}, fmt.Errorf("a message of %d bytes is over the limit of %d", length, d.limit)
	}
	d.body.Reset()
	d.body.Grow(int(length))
	body := d.body.AvailableBuffer()[:length]
	if _, err := io.ReadFull(d.input, body); err != nil {
		return header{}, err
	}
	d.body.Write(body)
	name := d.body.Next(int(d.fixed[atNameLength]))
	return header{kind: kind(d.fixed[atKind]), call: binary.BigEndian.Uint64(d.fixed[atCall:]), method: string(name)}, nil
}

// decode reads the body into message, or past it if that is nil. Descriptors that the message
// has no place for are closed.
func (d *decoder) decode(message any, descriptors *Descriptors) error {
	if d.stream == nil || d.separate {
		d.stream = gob.NewDecoder(&d.body)
	}
	err := d.stream.Decode(message)
	if err == nil && descriptors != nil {
		descriptors.fds = d.fds
		if d.fixed[atDescriptors] == descriptorsWithdrawn {
			descriptors.Sent = 0
		}
	} else {
		CloseFDs(d.fds)
	}
	d.fds = nil
	if d.body.Cap() > keptBuffer {
		d.body = bytes.Buffer{}
	}
	return err
}

func (d *decoder) close() {
	CloseFDs(d.fds)
	CloseFDs(d.socket.fds)
}

// socketReader receives descriptors with the bytes. The kernel ends a read with the bytes that
// brought descriptors, so those belong to the last frame that the read began.
type socketReader struct {
	socket *net.UnixConn
	rights []byte // nil if descriptors are not accepted
	fds    []int
}

func (r *socketReader) Read(data []byte) (int, error) {
	if r.rights == nil {
		return r.socket.Read(data)
	}
	n, rightsLength, _, _, err := r.socket.ReadMsgUnix(data, r.rights)
	if err != nil {
		return 0, err
	}
	if rightsLength > 0 {
		CloseFDs(r.fds)
		r.fds = parseRights(r.rights[:rightsLength])
	}
	return n, nil
}
