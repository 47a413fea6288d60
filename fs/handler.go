package fs

import (
	"log/slog"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/counts"
	"stagefs/fs/internal/device"
	"stagefs/fs/internal/filelock"
	"stagefs/fs/internal/inflight"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/kind"
	"stagefs/fs/internal/metadata"
	"stagefs/fs/internal/neighbours"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/rights"
	"stagefs/fs/internal/save"
	"stagefs/internal/origin"
	"stagefs/internal/sys/proc"
)

// handler is the mount as go-fuse sees it. It has no state of its own but the last answer to statfs.
type handler struct {
	fuse.RawFileSystem // answers ENOSYS

	config Config
	policy kind.Policy
	self   request.Caller // for the mount's own work
	log    *slog.Logger

	lock       *journal.Lock
	waiter     request.Waiter
	origin     *origin.Origin
	device     *device.Device
	kernel     *device.Kernel
	nodes      *inode.Table
	paths      *paths.Resolver
	invalidate *invalidate.Invalidator
	metadata   *metadata.Store
	files      *openfile.Table
	saves      *save.Table
	locks      *filelock.Table
	space      space
	rights     *rights.View
	retries    *inflight.Retries
	changes    *inflight.Changes
	neighbours *neighbours.Teller
	observer   *observer
	counts     *counts.Counts

	afterChange func(in *fuse.InHeader, start time.Time) // nil unless the mount keeps a tally

	lastStatfs atomic.Pointer[fuse.StatfsOut] // for an outage
	stopping   chan struct{}
}

// serve admits a request, finds its node, runs work, and turns its error into a status.
func (h *handler) serve(in *fuse.InHeader, work func(r request.Request) error) fuse.Status {
	r := request.Request{Caller: h.self, ID: in.Unique}
	thread := proc.Thread(in.Pid)
	if h.config.FindCaller != nil {
		thread = proc.Thread(h.config.FindCaller(in.Pid))
	}
	if isStranger := h.config.AllowOther && in.Uid != 0 && in.Uid != r.UID; isStranger {
		if !h.config.actsAsEachCaller() {
			return fuse.EACCES
		}
		r.Caller = request.As(&origin.Identity{UID: in.Uid, GID: in.Gid, Groups: thread.Groups()})
	}
	r.Thread = thread
	r.Repeat = h.device.Repeated(in.Unique)
	r.Dying = h.watchForKill(thread)
	r.Node = h.find(in.NodeId)
	if r.Node == nil {
		return fuse.Status(syscall.ESTALE)
	}
	h.origin.Waits.AddRequests(1)
	defer h.origin.Waits.AddRequests(-1)
	return h.status(r, work(r))
}

// serveChange is serve for a request that alters the origin.
func (h *handler) serveChange(in *fuse.InHeader, work func(r request.Request) error) fuse.Status {
	if h.config.ReadOnly {
		return fuse.EROFS
	}
	h.counts.Changes.Add(1)
	if h.afterChange != nil {
		defer h.afterChange(in, time.Now())
	}
	return h.serve(in, work)
}

// status is where an error becomes an errno. EIO tells a program nothing, so the log gets the cause.
func (h *handler) status(r request.Request, err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	errno := request.Errno(err)
	if errno == syscall.EIO {
		h.log.Info("a program got an I/O error", "file", h.paths.Describe(r.Node), "cause", err)
	}
	return fuse.Status(errno)
}

// watchForKill returns the test whether a request's thread is being killed. It reads /proc only now
// and then, because a thousand readers that wait out an outage would otherwise keep a core busy.
func (h *handler) watchForKill(thread proc.Thread) (dying func() bool) {
	var seenAlive atomic.Int64
	seenAlive.Store(int64(h.nodes.Now()))
	return func() bool {
		now := h.nodes.Now()
		pause := max(leastKillCheckPause, time.Duration(h.origin.Waits.Requests())*killCheckPauseForEach)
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

func (h *handler) find(id uint64) (n *inode.Node) {
	if id == device.RootAlias {
		id = inode.RootID
	}
	h.lock.Do(func() { n = h.nodes.Get(id) })
	return n
}

// handle returns the open file with that id, or nil.
func (h *handler) handle(id uint64) (open *openfile.Handle) {
	h.lock.Do(func() { open = h.files.HandleLocked(id) })
	return open
}
