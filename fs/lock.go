package fs

import (
	"errors"
	"math"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/filelock"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// A blocking call for a lock would hold a worker, and could not be interrupted, so the origin is polled.
// The pause between two tries grows to the first of these, or to the second for each waiter if that is
// more. However many wait, the origin then gets about 200 tries a second.
const (
	longLockPause    = 50 * time.Millisecond
	lockPauseForEach = 5 * time.Millisecond
)

func lockRequest(r request.Request, in *fuse.LkIn) filelock.Request {
	owner := filelock.Owner{ID: in.Owner, Flock: in.LkFlags&fuse.LK_FLOCK != 0}
	return filelock.Request{Caller: r.Origin(), Node: r.Node.ID(), Handle: in.Fh, Owner: owner}
}

func rangeOf(in *fuse.FileLock) unix.Flock_t {
	lock := unix.Flock_t{Type: int16(in.Typ), Start: int64(in.Start)}
	if in.End < math.MaxInt64 {
		lock.Len = int64(in.End-in.Start) + 1
	}
	return lock
}

// openLock returns the lock of a request's owner.
func (h *handler) openLock(r request.Request, in *fuse.LkIn) (*filelock.Lock, error) {
	if err := h.saves.BeforeLock(r.Caller, r.Node); err != nil {
		return nil, err
	}
	var base *origin.File
	h.lock.Do(func() { base = h.files.LockBaseLocked(in.Fh) })
	if base == nil {
		return nil, syscall.EBADF
	}
	return h.locks.Open(lockRequest(r, in), base)
}

func (h *handler) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	return h.serve(&in.InHeader, func(r request.Request) error {
		lock, err := h.openLock(r, in)
		if err != nil {
			return err
		}
		found, err := lock.File.RangeLock(r.Origin(), unix.F_OFD_GETLK, rangeOf(&in.Lk))
		out.Lk = fuse.FileLock{Typ: uint32(found.Type), Start: uint64(found.Start), End: math.MaxInt64}
		if found.Len > 0 {
			out.Lk.End = uint64(found.Start + found.Len - 1)
		}
		return err
	})
}

func (h *handler) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status { return h.setLock(nil, in) }

func (h *handler) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return h.setLock(cancel, in)
}

// setLock takes or drops a lock. With a channel it waits for the lock until that is closed; with nil it does not wait.
func (h *handler) setLock(interrupted <-chan struct{}, in *fuse.LkIn) fuse.Status {
	var unsupported bool
	code := h.serve(&in.InHeader, func(r request.Request) error {
		if in.Lk.Typ == unix.F_UNLCK {
			return h.unlock(r, in)
		}
		err := h.takeLock(r, interrupted, in)
		unsupported = errors.Is(err, syscall.ENOSYS)
		if unsupported || errors.Is(err, syscall.ENOLCK) {
			h.log.Warn("the origin takes no locks; --locks local keeps them on this node", "cause", err)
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

func (h *handler) unlock(r request.Request, in *fuse.LkIn) error {
	lock := h.locks.Find(lockRequest(r, in))
	if lock == nil {
		return nil
	}
	return h.locks.Set(r.Origin(), lock, rangeOf(&in.Lk))
}

// takeLock gets a lock, and then shows its holder what others did before they let go of it.
func (h *handler) takeLock(r request.Request, interrupted <-chan struct{}, in *fuse.LkIn) error {
	lock, err := h.openLock(r, in)
	if err != nil {
		return err
	}
	want := rangeOf(&in.Lk)
	if err := h.acquireLock(r, interrupted, func() error { return h.locks.Set(r.Origin(), lock, want) }); err != nil {
		return err
	}
	if err := h.files.Revalidate(r.Caller, r.Node, lock.File); err != nil {
		want.Type = unix.F_UNLCK
		_ = h.locks.Set(r.Origin(), lock, want)
		return err
	}
	if want.Type == unix.F_WRLCK { // The last holder may have made the file that this one is about to look for.
		h.invalidate.MissingNames()
	}
	return nil
}

func (h *handler) acquireLock(r request.Request, interrupted <-chan struct{}, try func() error) error {
	err := try()
	if errors.Is(err, syscall.EAGAIN) { // The holder may have closed its file just now.
		h.saves.AwaitCloses(notifyPatience)
		h.neighbours.Tell(Notice{Kind: LockWanted, Path: h.paths.Describe(r.Node)})
		err = try()
	}
	if interrupted == nil || !errors.Is(err, syscall.EAGAIN) {
		return err
	}
	h.lockWaiters.Add(1)
	defer h.lockWaiters.Add(-1)
	for pause := time.Millisecond; errors.Is(err, syscall.EAGAIN); pause = min(2*pause, h.longestLockPause()) {
		select {
		case <-interrupted:
			return syscall.EINTR
		case <-h.stopping:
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

func (h *handler) longestLockPause() time.Duration {
	return max(longLockPause, time.Duration(h.lockWaiters.Load())*lockPauseForEach)
}
