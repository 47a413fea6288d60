package fs

import (
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/process"
	"stagefs/internal/origin"
)

var ownUID, ownGID = uint32(os.Geteuid()), uint32(os.Getegid())

// caller is whoever a request is carried out for.
type caller struct {
	origin.Caller
	thread process.Thread
	uid    uint32 // who the origin sees
}

// permit remembers the last user whom the origin let read something.
type permit uint32

const nobody permit = 0

func permitFor(uid uint32) permit { return permit(uid + 1) }

func (p permit) admits(uid uint32) bool { return p == permitFor(uid) }

// request is a FUSE request that has been admitted, and its node.
type request struct {
	caller
	id   uint64 // the same if the request is repeated
	node *node
}

// everyUser reports whether the mount acts on the origin as each caller.
func (m *Mount) everyUser() bool { return m.config.AllowOther && m.config.User == nil && ownUID == 0 }

// self is the caller for the mount's own work.
func (m *Mount) self() caller { return m.as(m.config.User) }

func (m *Mount) as(id *origin.Identity) caller {
	if id == nil {
		return caller{uid: ownUID}
	}
	return caller{Caller: origin.Caller{As: id}, uid: id.UID}
}

// serve admits a request, finds its node, runs work, and turns its error into a status.
func (m *Mount) serve(in *fuse.InHeader, work func(r request) error) fuse.Status {
	r := request{caller: m.self(), id: in.Unique}
	thread := process.Thread(in.Pid)
	if m.config.AllowOther && in.Uid != 0 && in.Uid != r.uid {
		if !m.everyUser() {
			return fuse.EACCES
		}
		r.caller = m.as(&origin.Identity{UID: in.Uid, GID: in.Gid, Groups: thread.Groups()})
	}
	r.thread, r.Repeat = thread, m.device.Repeated(in.Unique)
	// A request that we have read cannot be killed, and INTERRUPT comes only once, so we look.
	r.Dying = thread.Dying
	if r.node = m.find(in.NodeId); r.node == nil {
		return fuse.Status(syscall.ESTALE)
	}
	return status(work(r))
}

// change is serve for a request that alters the origin.
func (m *Mount) change(in *fuse.InHeader, work func(r request) error) fuse.Status {
	if m.config.ReadOnly {
		return fuse.EROFS
	}
	m.counts.changes.Add(1)
	return m.serve(in, work)
}

func (m *Mount) find(id uint64) *node {
	if id == device.RootAlias {
		id = fuse.FUSE_ROOT_ID
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.nodes.Get(id)
}

// errAnswered is for a handler that has sent its own reply.
var errAnswered = errors.New("answered")

func status(err error) fuse.Status {
	var errno syscall.Errno
	switch {
	case err == nil:
		return fuse.OK
	case errors.Is(err, errAnswered):
		return device.Answered
	case errors.Is(err, origin.ErrChanged):
		return fuse.Status(syscall.ESTALE)
	case !errors.As(err, &errno) || errno >= syscall.Errno(device.Answered):
		return fuse.EIO
	case errno == syscall.ENOSYS: // The kernel would stop sending that request, for the whole mount.
		return fuse.ENOTSUP
	}
	return fuse.Status(errno)
}

func (c caller) impatient(yes bool) caller {
	c.Impatient = yes
	return c
}

// giveUp returns what to poll while waiting for another caller's work on the origin.
func (m *Mount) giveUp(c caller) func() error {
	start := time.Now()
	return func() error {
		select {
		case <-m.stopping:
			return syscall.EIO
		default:
		}
		switch {
		case c.Dying != nil && c.Dying():
			return syscall.EINTR
		case c.Impatient && m.origin.Down() != nil:
			return origin.ErrUnavailable
		case m.config.Timeout > 0 && time.Since(start) > m.config.Timeout:
			return syscall.EIO
		}
		return nil
	}
}

// await waits until done, which runs with mu, is true.
func (m *Mount) await(c caller, done func() bool) error {
	var giveUp func() error
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		var ready bool
		if m.locked(func() { ready = done() }); ready {
			return nil
		}
		if giveUp == nil {
			giveUp = m.giveUp(c)
		} else if err := giveUp(); err != nil {
			return err
		}
		time.Sleep(pause)
	}
}

// missing reports whether err says that a path no longer leads where it did.
func missing(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, origin.ErrChanged)
}
