package supervisor

import (
	"encoding/gob"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/environ"
	"stagefs/internal/service/mounts"
)

// request is one order to the supervisor. One field is set. Each has one reply, except that
// Signal has none and Launch has a second, when the command and its leftovers have ended.
type request struct {
	Adopt   string // a root directory to remove if run dies
	Mount   *mountRequest
	Bind    *bindRequest
	Move    *bindRequest
	Borrow  *borrowRequest
	Copies  *copiesRequest
	Unmount string
	Launch  *Command
	Signal  *signalRequest
	Finish  bool
}

type mountRequest struct {
	Point   string
	Options mounts.Options
}

type bindRequest struct{ Source, Point string }

type signalRequest struct {
	Number    syscall.Signal
	Witnessed bool
}

// Command is what the supervisor starts.
type Command struct {
	Args []string
	Env  environ.Environ
	Dir  string // entered anew once the mounts are up; empty to stay
	// Scratch is a directory whose files end with the job, but for those in Outputs. Either may be empty.
	Scratch, Outputs string
}

type reply struct {
	Error   string
	Refused bool      // the error is fusermount3's refusal
	Device  string    // "major:minor" of a new mount, whose device and any clone of it come with the reply
	Ended   time.Time // when the command itself exited
	Status  int       // an exit status
}

// link is one end of the socket between run and its supervisor. It speaks gob, because
// arguments and variables are bytes, which JSON would mangle.
type link struct {
	socket   *net.UnixConn
	encoder  *gob.Encoder
	decoder  *gob.Decoder
	outgoing []byte     // rights to send with the next write
	incoming []*os.File // the last descriptors received
}

func newLink(fd int) (*link, error) {
	file := os.NewFile(uintptr(fd), "supervisor socket")
	conn, err := net.FileConn(file)
	_ = file.Close()
	if err != nil {
		return nil, err
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(unix.ENOTSOCK, conn.Close())
	}
	l := &link{socket: socket}
	l.encoder, l.decoder = gob.NewEncoder(l), gob.NewDecoder(l)
	return l, nil
}

func (l *link) Write(data []byte) (int, error) {
	n, _, err := l.socket.WriteMsgUnix(data, l.outgoing, nil)
	l.outgoing = nil
	if errors.Is(err, unix.ETOOMANYREFS) {
		// The user has more descriptors in transit than ulimit -n. Run notices that these are missing.
		return l.socket.Write(data)
	}
	if err != nil || n == len(data) {
		return n, err
	}
	rest, err := l.socket.Write(data[n:])
	return n + rest, err
}

func (l *link) Read(data []byte) (int, error) {
	rights := make([]byte, unix.CmsgSpace(2*4)) // a device and its clone
	n, rightsLen, _, _, err := l.socket.ReadMsgUnix(data, rights)
	if err != nil || n == 0 {
		return 0, io.EOF
	}
	if parts, _ := unix.ParseSocketControlMessage(rights[:rightsLen]); len(parts) == 1 {
		fds, _ := unix.ParseUnixRights(&parts[0])
		for _, fd := range fds {
			l.incoming = append(l.incoming, os.NewFile(uintptr(fd), "/dev/fuse"))
		}
	}
	return n, nil
}
