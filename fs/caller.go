package fs

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/internal/base/proc"
	"stagefs/internal/origin"
)

var ownUID, ownGID = uint32(os.Geteuid()), uint32(os.Getegid())

// caller is whoever a request is carried out for.
type caller struct {
	origin.Caller
	thread  proc.Thread
	uid     uint32 // who the origin sees
	forPeer bool   // it answers another node's question, which must not be passed on
}

// request is a FUSE request that has been admitted, and its node.
type request struct {
	caller
	id   uint64 // the same if the request is repeated
	node *node
}

// callerAs is the caller for work that is done as that user, or with nil as this process.
func callerAs(id *origin.Identity) caller {
	if id == nil {
		return caller{uid: ownUID}
	}
	return caller{Caller: origin.Caller{As: id}, uid: id.UID}
}

// allowStale says whether the caller has an older answer to give while the origin is down.
func (c caller) allowStale(yes bool) caller {
	c.AllowStale = yes
	return c
}

// self is the caller for the mount's own work.
func (co *core) self() caller { return callerAs(co.config.User) }

// actsAsEachCaller reports whether this is root's mount for all users.
func (co *core) actsAsEachCaller() bool {
	return co.config.AllowOther && co.config.User == nil && ownUID == 0
}

// serve admits a request, finds its node, runs work, and turns its error into a status.
func (co *core) serve(in *fuse.InHeader, work func(r request) error) fuse.Status {
	r := request{caller: co.self(), id: in.Unique}
	thread := proc.Thread(in.Pid)
	if co.config.FindCaller != nil {
		thread = proc.Thread(co.config.FindCaller(in.Pid))
	}
	if isStranger := co.config.AllowOther && in.Uid != 0 && in.Uid != r.uid; isStranger {
		if !co.actsAsEachCaller() {
			return fuse.EACCES
		}
		r.caller = callerAs(&origin.Identity{UID: in.Uid, GID: in.Gid, Groups: thread.Groups()})
	}
	r.thread = thread
	r.Repeat = co.device.Repeated(in.Unique)
	r.Dying = co.watchForKill(thread)
	r.node = co.find(in.NodeId)
	if r.node == nil {
		return fuse.Status(syscall.ESTALE)
	}
	co.origin.Waits.AddRequests(1)
	defer co.origin.Waits.AddRequests(-1)
	return status(work(r))
}

// The pause between two looks at a waiting thread is at least the first, and the second for each
// request in progress. That keeps a mount to 500 looks a second.
const (
	leastKillCheckPause   = 50 * time.Millisecond
	killCheckPauseForEach = 2 * time.Millisecond
)

// watchForKill returns the test whether a request's thread is being killed. It reads /proc only now
// and then, because a thousand readers that wait out an outage would otherwise keep a core busy.
func (co *core) watchForKill(thread proc.Thread) (dying func() bool) {
	var seenAlive atomic.Int64
	seenAlive.Store(int64(co.nodes.Now()))
	return func() bool {
		now := co.nodes.Now()
		pause := max(leastKillCheckPause, time.Duration(co.origin.Waits.Requests())*killCheckPauseForEach)
		if now-inode.Instant(seenAlive.Load()) < pause {
			return false
		}
		if thread.Dying() {
			return true
		}
		seenAlive.Store(int64(now))
		return false
	}
}

// serveChange is serve for a request that alters the origin.
func (co *core) serveChange(in *fuse.InHeader, work func(r request) error) fuse.Status {
	if co.config.ReadOnly {
		return fuse.EROFS
	}
	co.counts.changes.Add(1)
	return co.serve(in, work)
}

func (co *core) find(id uint64) (n *node) {
	if id == device.RootAlias {
		id = inode.RootID
	}
	co.lock.Do(func() { n = co.nodes.Get(id) })
	return n
}

func status(err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	return fuse.Status(errnoOf(err))
}

// firstInternalErrno is where the kernel's own error numbers begin. It refuses a reply with one of those.
const firstInternalErrno = 512

// errnoOf is what a program is told of an error.
func errnoOf(err error) syscall.Errno {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, origin.ErrChanged):
		return syscall.ESTALE
	case !isErrno || errno >= firstInternalErrno:
		return syscall.EIO
	case errno == syscall.ENOSYS: // The kernel would stop sending that request, for the whole mount.
		return syscall.ENOTSUP
	}
	return errno
}
