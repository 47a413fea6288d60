package device

import (
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/sys/proc"
)

// A call that drops a name or pages waits for kernel locks, and cannot be killed while it does.
// The lock's holder may be waiting for a request that this process has read. If the process is
// killed then, the kernel ends that request only when the descriptor it was read from is closed,
// and a thread that waits keeps its whole descriptor table open. Both would wait for ever.
//
// So such calls are made by notifiers: threads whose own table is empty. For a notification, one is
// lent a clone of the connection. Even that is too much for the pages of an open file; see reopen.go.

// notifiers is how many calls can wait in the kernel at once. Further ones queue.
const notifiers = 16

// notifierPool has the idle notifiers, and a socket pair over which it lends them descriptors.
type notifierPool struct {
	idle         chan *proc.PrivateThread
	lending      sync.Mutex // one descriptor is in the socket at a time
	ours, theirs int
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
	p := &notifierPool{idle: make(chan *proc.PrivateThread, notifiers), ours: pair[0], theirs: pair[1]}
	for range notifiers {
		thread, err := proc.NewPrivateThread(p.theirs)
		if err != nil {
			return nil
		}
		p.idle <- thread
	}
	return p
}

// run has a notifier call send with a duplicate of fd, and waits for that. After an error, send has not run.
func (p *notifierPool) run(fd int, send func(fd int)) error {
	thread := <-p.idle
	defer func() { p.idle <- thread }()
	p.lending.Lock()
	if err := unix.Sendmsg(p.ours, []byte{0}, unix.UnixRights(fd), nil, 0); err != nil {
		p.lending.Unlock()
		return err
	}
	return thread.Do(func() error {
		borrowed, err := rpc.ReceiveDescriptor(p.theirs)
		p.lending.Unlock()
		if err != nil {
			return err
		}
		defer unix.Close(borrowed)
		send(borrowed)
		return nil
	})
}

// onNotifier runs send, which may wait for kernel locks, with a descriptor of the connection.
func (d *Device) onNotifier(send func(fd int)) {
	d.mu.Lock()
	clone := d.clone
	if clone != nil {
		defer clone.Hold().Release()
	}
	d.mu.Unlock()
	if notifiers := pool(); notifiers != nil && clone != nil && notifiers.run(clone.N, send) == nil {
		return
	}
	// Stale data would be worse than the risk.
	_ = d.use(func(fd int) error {
		send(fd)
		return nil
	})
}
