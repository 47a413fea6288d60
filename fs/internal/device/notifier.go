package device

import (
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/base/proc"
)

// A notification that drops a name or pages waits for kernel locks, and cannot be killed while it
// does. The lock's holder may be waiting for a request that this process has read. If the process
// is killed then, the kernel ends that request only when the descriptor it was read from is closed,
// and a thread that waits keeps its whole descriptor table open. Both would wait for ever.
//
// So such notifications are sent by notifiers: threads whose own table is empty, but for a clone
// of the connection that each is lent for one message.

// notifiers is how many notifications can wait in the kernel at once. Further ones queue.
const notifiers = 16

// notifierPool lends descriptors to the notifiers over a socket pair.
type notifierPool struct {
	jobs    chan notification
	lending sync.Mutex // one descriptor is in the socket at a time
	socket  int
}

// notification is one message for a notifier to send.
type notification struct {
	send     func(fd int)
	borrowed chan struct{}
	done     chan struct{}
}

// pool is nil where threads cannot have tables of their own.
var pool = sync.OnceValue(startPool)

// StartNotifiers starts the notifiers. A new table begins as a copy, and closing the copy of an
// origin's descriptor is a call to the origin, so call it before the process has any.
func StartNotifiers() { pool() }

func startPool() *notifierPool {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(pair[1])
	p := &notifierPool{jobs: make(chan notification), socket: pair[0]}
	started := make(chan error)
	for range notifiers {
		go p.runNotifier(pair[1], started)
		if <-started != nil {
			return nil
		}
	}
	return p
}

func (p *notifierPool) runNotifier(socket int, started chan<- error) {
	runtime.LockOSThread()
	err := proc.KeepOnly(socket)
	started <- err
	if err != nil {
		return
	}
	for job := range p.jobs {
		fds := borrow(socket)
		close(job.borrowed)
		for _, fd := range fds {
			job.send(fd)
			_ = unix.Close(fd)
		}
		close(job.done)
	}
}

// borrow takes the descriptor that is in the socket, or none if lending it has failed.
func borrow(socket int) []int {
	rights := make([]byte, unix.CmsgSpace(4))
	for {
		_, size, _, _, err := unix.Recvmsg(socket, make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC)
		if err == unix.EINTR {
			continue
		}
		messages, _ := unix.ParseSocketControlMessage(rights[:size])
		if len(messages) == 0 {
			return nil
		}
		fds, _ := unix.ParseUnixRights(&messages[0])
		return fds
	}
}

// run has a notifier call send with a duplicate of fd, and waits for that.
func (p *notifierPool) run(fd int, send func(fd int)) {
	job := notification{send: send, borrowed: make(chan struct{}), done: make(chan struct{})}
	p.lending.Lock()
	p.jobs <- job
	err := unix.Sendmsg(p.socket, []byte{0}, unix.UnixRights(fd), nil, 0)
	if err != nil {
		_, _ = unix.Write(p.socket, []byte{0})
	}
	<-job.borrowed
	p.lending.Unlock()
	<-job.done
	if err != nil { // Too many descriptors are in flight. Stale data would be worse than the risk.
		send(fd)
	}
}

const ioctlClone = 0x8004e500

// cloneOf opens a second descriptor of a connection, which has a queue of requests of its own.
func cloneOf(fd int) (int, error) {
	clone, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := unix.IoctlSetPointerInt(clone, ioctlClone, fd); err != nil {
		_ = unix.Close(clone)
		return -1, err
	}
	return clone, nil
}
