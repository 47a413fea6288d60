package histories

import (
	"encoding/json"
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// A remote is the test's hold on an actor, which may be its child or another actor's.
type remote struct {
	conn    net.Conn
	results *json.Decoder
	pidfd   int
}

// acceptActor waits for an actor that has just been started.
func acceptActor(listener *net.UnixListener) (*remote, error) {
	if err := listener.SetDeadline(time.Now().Add(node.Patience)); err != nil {
		return nil, err
	}
	conn, err := listener.Accept()
	if err != nil {
		return nil, err
	}
	r := &remote{conn: conn, results: json.NewDecoder(conn)}
	var pid int
	if err := r.results.Decode(&pid); err != nil {
		return nil, err
	}
	r.pidfd, err = unix.PidfdOpen(pid, 0)
	return r, err
}

func (r *remote) send(c call) error {
	if err := r.conn.SetDeadline(time.Now().Add(node.Patience)); err != nil {
		return err
	}
	return json.NewEncoder(r.conn).Encode(c)
}

func (r *remote) perform(c call) (got result, err error) {
	if err := r.send(c); err != nil {
		return got, err
	}
	err = r.results.Decode(&got)
	return got, err
}

// end has the actor exit or kills it, and returns once the kernel has closed its descriptors.
func (r *remote) end(how operation) (err error) {
	defer r.conn.Close()
	defer unix.Close(r.pidfd)
	if how == opKill {
		err = unix.PidfdSendSignal(r.pidfd, unix.SIGKILL, nil, 0)
	} else {
		err = r.send(call{Op: opExit})
	}
	if err != nil {
		return err
	}
	return r.awaitEnd()
}

func (r *remote) awaitEnd() error {
	for {
		ended, err := unix.Poll([]unix.PollFd{{Fd: int32(r.pidfd), Events: unix.POLLIN}}, int(node.Patience.Milliseconds()))
		switch {
		case errors.Is(err, unix.EINTR):
		case err == nil && ended == 0:
			return errors.New("the process does not end")
		default:
			return err
		}
	}
}
