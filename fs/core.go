package fs

import (
	"errors"
	"log/slog"
	"runtime/debug"
	"syscall"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/kind"
	"stagefs/fs/internal/step"
	"stagefs/internal/base/await"
	"stagefs/internal/origin"
)

type (
	node   = inode.Node[openFile]
	dentry = inode.Dentry[openFile]
)

// core is what every part of a mount uses. Its fields do not change once the mount is serving.
type core struct {
	config Config
	policy kind.Policy
	log    *slog.Logger

	origin *origin.Origin
	cache  *cache.Cache
	device *device.Device
	kernel *invalidate.Kernel
	paths  paths
	peers  *peers // nil unless the origin is shared between nodes

	lock    *step.Lock
	records *journal.Log
	nodes   *inode.Table[openFile]
	counts  *counts

	stopping chan struct{}
}

// giveUp returns what to ask while waiting for another caller's work on the origin.
func (co *core) giveUp(c caller) func() error {
	start := time.Now()
	return func() error {
		switch {
		case co.isStopping():
			return syscall.EIO
		case c.Dying != nil && c.Dying():
			return syscall.EINTR
		case c.AllowStale && co.origin.Down() != nil:
			return origin.ErrUnavailable
		case co.config.Timeout > 0 && time.Since(start) > co.config.Timeout:
			return syscall.EIO
		}
		return nil
	}
}

func (co *core) isStopping() bool {
	select {
	case <-co.stopping:
		return true
	default:
		return false
	}
}

// await waits until ready, which runs as a step, is true. Whatever makes it true must wake the lock.
func (co *core) await(c caller, ready func() bool) error { return co.lock.Await(co.giveUp(c), ready) }

// background runs work on a goroutine whose panic does not end the process.
func (co *core) background(work func()) { go co.survive(work) }

// waitAtMost runs work in the background, and waits that long for it.
func (co *core) waitAtMost(limit time.Duration, work func()) {
	await.AtMost(limit, func() { co.survive(work) })
}

func (co *core) survive(work func()) {
	defer func() {
		if cause := recover(); cause != nil {
			co.log.Error("panic in the background", "cause", cause, "stack", string(debug.Stack()))
		}
	}()
	work()
}

// ridesOutOutages reports whether names, listings and closed files are served while the origin is down.
// At a TTL of zero a program counts on the present state, so it waits as it would on the origin.
func (co *core) ridesOutOutages() bool { return co.config.TTL > 0 }

// isStale reports whether err means that the origin is down and an old answer is to be given, which it counts.
func (co *core) isStale(err error) bool {
	if !errors.Is(err, origin.ErrUnavailable) {
		return false
	}
	co.counts.staleAnswers.Add(1)
	if outage := co.origin.Outages(); co.counts.staleLoggedIn.Swap(outage) != outage {
		co.log.Warn("serving stale data, past the TTL, while the origin is down", "origin", co.config.OriginPath)
	}
	return true
}

// dropAttrLocked has the kernel ask again for a node's attributes, once the step has ended.
func (co *core) dropAttrLocked(n *node) { co.lock.After(func() { co.kernel.Attr(n.ID()) }) }

// dropNameLocked has the kernel look a name up again, once the step has ended.
func (co *core) dropNameLocked(at dentry, wait invalidate.Wait) {
	if at.Parent != nil {
		co.lock.After(func() { co.kernel.Name(at.Key(), wait) })
	}
}

// invalidateLocked gives up a node whose file has changed elsewhere, so that its name gets a new one.
func (co *core) invalidateLocked(n *node) {
	co.peers.distrust()
	if n.Is(inode.Named) && n != co.nodes.Root() {
		co.dropNameLocked(n.Dentry(), invalidate.NoWait)
		co.nodes.Retire(n)
	}
}

// doubtMissing is for a call that has found a name which the table or the kernel took to be missing.
// A program that gets EEXIST expects its next look to find the name.
func (co *core) doubtMissing(at dentry) {
	co.lock.Do(func() {
		co.nodes.MarkNamesChanged(at.Parent)
		if co.config.TTL > 0 {
			co.dropNameLocked(at, invalidate.NoWait)
		}
	})
}

// inodeNumber is the origin's own number, except on a file system mounted inside it, whose numbers
// would collide with the rest.
func (co *core) inodeNumber(dev uint32, ino uint64) uint64 {
	if co.origin.IsRootDevice(dev) {
		return ino
	}
	return ino ^ uint64(dev)*0x9e3779b97f4a7c15>>41<<40
}

func (co *core) inodeNumberLocked(n *node) uint64 { return co.inodeNumber(n.Attr().Dev, n.Attr().Ino) }

func versionOf(attr origin.Attr) cache.Version {
	return cache.Version{Inode: attr.Ino, Size: attr.Size, Mtime: attr.Mtime, Ctime: attr.Ctime}
}
