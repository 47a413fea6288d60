package fs

import (
	"cmp"
	"errors"
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/filelock"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/internal/origin"
)

// A blocking call for a lock would hold a worker, and could not be interrupted, so the origin is polled.
// The pause between two tries grows to the first of these, or to the second for each waiter if that is
// more. However many wait, the origin then gets about 200 tries a second.
const (
	longLockPause    = 50 * time.Millisecond
	lockPauseForEach = 5 * time.Millisecond
)

// locking answers the requests for flock and fcntl locks; see package filelock.
type locking struct {
	*core
	files      *openFiles
	versions   *versions
	neighbours *neighbours
	closes     *pendingCloses
	saver      *saver
	waiters    atomic.Int64
}

func lockRequest(r request, in *fuse.LkIn) filelock.Request {
	owner := filelock.Owner{ID: in.Owner, Flock: in.LkFlags&fuse.LK_FLOCK != 0}
	return filelock.Request{Caller: r.Caller, Node: r.node.ID(), Handle: in.Fh, Owner: owner}
}

func rangeOf(in *fuse.FileLock) unix.Flock_t {
	lock := unix.Flock_t{Type: int16(in.Typ), Start: int64(in.Start)}
	if in.End < math.MaxInt64 {
		lock.Len = int64(in.End-in.Start) + 1
	}
	return lock
}

// open returns the lock of a request's owner.
func (l *locking) open(r request, in *fuse.LkIn) (*filelock.Lock, error) {
	if err := l.saver.beforeLock(r.caller, r.node); err != nil {
		return nil, err
	}
	var base *origin.File
	l.lock.Do(func() {
		if h := l.files.handles.byID[in.Fh]; h != nil {
			base = cmp.Or(h.origin, l.files.sourceLocked(r.node))
		}
	})
	if base == nil {
		return nil, syscall.EBADF
	}
	return l.files.locks.Open(lockRequest(r, in), base)
}

func (l *locking) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	return l.serve(&in.InHeader, func(r request) error {
		lock, err := l.open(r, in)
		if err != nil {
			return err
		}
		found, err := lock.File.RangeLock(r.Caller, unix.F_OFD_GETLK, rangeOf(&in.Lk))
		out.Lk = fuse.FileLock{Typ: uint32(found.Type), Start: uint64(found.Start), End: math.MaxInt64}
		if found.Len > 0 {
			out.Lk.End = uint64(found.Start + found.Len - 1)
		}
		return err
	})
}

func (l *locking) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status { return l.set(nil, in) }

func (l *locking) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status { return l.set(cancel, in) }

// set takes or drops a lock. With a channel it waits for the lock until that is closed; with nil it does not wait.
func (l *locking) set(interrupted <-chan struct{}, in *fuse.LkIn) fuse.Status {
	var unsupported bool
	code := l.serve(&in.InHeader, func(r request) error {
		if in.Lk.Typ == unix.F_UNLCK {
			return l.unlock(r, in)
		}
		err := l.take(r, interrupted, in)
		unsupported = errors.Is(err, syscall.ENOSYS)
		if unsupported || errors.Is(err, syscall.ENOLCK) {
			l.log.Warn("the origin takes no locks; --locks local keeps them on this node", "cause", err)
		}
		return err
	})
	// HDF5 goes on without a lock after ENOSYS, and after no other error. Unlike most requests, these
	// are not turned off for the whole mount by that answer.
	if unsupported {
		return fuse.ENOSYS
	}
	return code
}

func (l *locking) unlock(r request, in *fuse.LkIn) error {
	lock := l.files.locks.Find(lockRequest(r, in))
	if lock == nil {
		return nil
	}
	return l.files.locks.Set(r.Caller, lock, rangeOf(&in.Lk))
}

// take gets a lock, and then shows its holder what others did before they let go of it.
func (l *locking) take(r request, interrupted <-chan struct{}, in *fuse.LkIn) error {
	lock, err := l.open(r, in)
	if err != nil {
		return err
	}
	want := rangeOf(&in.Lk)
	if err := l.acquire(r, interrupted, func() error { return l.files.locks.Set(r.Caller, lock, want) }); err != nil {
		return err
	}
	if err := l.versions.revalidate(r.caller, r.node, lock.File); err != nil {
		want.Type = unix.F_UNLCK
		_ = l.files.locks.Set(r.Caller, lock, want)
		return err
	}
	if want.Type == unix.F_WRLCK { // The last holder may have made the file that this one is about to look for.
		l.forgetMissingNames()
	}
	return nil
}

func (l *locking) acquire(r request, interrupted <-chan struct{}, try func() error) error {
	err := try()
	if errors.Is(err, syscall.EAGAIN) { // The holder may have closed its file just now.
		l.closes.await(notifyPatience)
		l.neighbours.tell(Notice{Kind: LockWanted, Path: l.paths.describe(r.node)})
		err = try()
	}
	if interrupted == nil || !errors.Is(err, syscall.EAGAIN) {
		return err
	}
	l.waiters.Add(1)
	defer l.waiters.Add(-1)
	for pause := time.Millisecond; errors.Is(err, syscall.EAGAIN); pause = min(2*pause, l.longestPause()) {
		select {
		case <-interrupted:
			return syscall.EINTR
		case <-l.stopping:
			return syscall.EIO
		case <-time.After(pause):
		}
		if r.Dying() { // The kernel sends INTERRUPT only once, and an earlier server may have got it.
			return syscall.EINTR
		}
		err = try()
	}
	return err
}

func (l *locking) longestPause() time.Duration {
	return max(longLockPause, time.Duration(l.waiters.Load())*lockPauseForEach)
}

// forgetMissingNames makes the mount look again for every name that it has found missing.
func (co *core) forgetMissingNames() {
	var names []inode.Key
	co.lock.Do(func() { names = co.nodes.DistrustNames() })
	co.kernel.Many(nil, names, invalidate.Fully)
}
