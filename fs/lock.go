package fs

import (
	"errors"
	"math"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/filelock"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

func lockRequest(r request.Request, in *fuse.LkIn) filelock.Request {
	wanted := unix.Flock_t{Type: int16(in.Lk.Typ), Start: int64(in.Lk.Start)}
	if in.Lk.End < math.MaxInt64 {
		wanted.Len = int64(in.Lk.End-in.Lk.Start) + 1
	}
	return filelock.Request{
		Caller: r.Origin(), Node: r.Node.ID(), Handle: in.Fh, Owner: in.Owner, Flock: in.LkFlags&fuse.LK_FLOCK != 0, Range: wanted,
	}
}

// lockRequestWithFile is lockRequest for a request that tests or takes a lock.
func (h *handler) lockRequestWithFile(r request.Request, in *fuse.LkIn) (filelock.Request, error) {
	asked := lockRequest(r, in)
	if err := h.saves.BeforeLock(r.Caller, r.Node); err != nil {
		return asked, err
	}
	h.lock.Do(func() {
		if open := h.files.HandleLocked(in.Fh); open != nil {
			asked.File = h.files.LockBaseLocked(in.Fh)
			asked.Name = r.Node.Dentry().Name
			asked.Writes = open.Writes()
		}
	})
	if asked.File == nil {
		return asked, syscall.EBADF
	}
	return asked, nil
}

func (h *handler) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	return h.serve(&in.InHeader, func(r request.Request) error {
		asked, err := h.lockRequestWithFile(r, in)
		if err != nil {
			return err
		}
		found, err := h.locks.Test(asked)
		out.Lk = fuse.FileLock{Typ: uint32(found.Type), Start: uint64(found.Start), End: math.MaxInt64}
		if found.Len > 0 {
			out.Lk.End = uint64(found.Start + found.Len - 1)
		}
		return err
	})
}

func (h *handler) SetLk(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return h.setLock(cancel, in, false)
}

func (h *handler) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return h.setLock(cancel, in, true)
}

// setLock takes or drops a lock.
func (h *handler) setLock(interrupted <-chan struct{}, in *fuse.LkIn, waits bool) fuse.Status {
	var unsupported bool
	code := h.serve(&in.InHeader, func(r request.Request) error {
		if in.Lk.Typ == unix.F_UNLCK {
			return h.locks.Unlock(lockRequest(r, in))
		}
		asked, err := h.lockRequestWithFile(r, in)
		if err != nil {
			return err
		}
		asked.Waits = waits
		err = h.locks.Take(asked, lockTaker{h, r, interrupted})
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

// lockTaker is the [filelock.Mount] of one request.
type lockTaker struct {
	mount       *handler
	request     request.Request
	interrupted <-chan struct{}
}

func (t lockTaker) AwaitCloses() {
	t.mount.saves.AwaitCloses(notifyPatience)
	t.mount.neighbours.Tell(control.Notice{Kind: control.LockWanted, Path: t.mount.paths.Describe(t.request.Node)})
}

func (t lockTaker) Pause(length time.Duration) error {
	select {
	case <-t.interrupted:
		return syscall.EINTR
	case <-t.mount.stopping:
		return syscall.EIO
	case <-time.After(length):
	}
	if t.request.Dying() { // The kernel sends INTERRUPT only once, and an earlier server may have got it.
		return syscall.EINTR
	}
	return nil
}

func (t lockTaker) Revalidate(file *origin.File) error {
	return t.mount.files.Revalidate(t.request.Caller, t.request.Node, file)
}

func (t lockTaker) Expire(names []string) {
	locked, inside := t.mount.paths.Relative(t.mount.paths.Describe(t.request.Node))
	for _, name := range names {
		if inside && name != "" {
			t.mount.invalidate.Tree(path.Join(path.Dir(locked), name), func(*inode.Node) {})
		}
	}
}

func (t lockTaker) DatabaseIsBusy() {
	t.mount.log.Warn("a program waits for a SQLite or LMDB database that another job or node has open",
		"file", t.mount.paths.Describe(t.request.Node))
}

func (t lockTaker) ForgetMissingNames() { t.mount.invalidate.MissingNames() }

// OpenAs tells the device how to find an open file among the programs' descriptors and mappings.
func (h *handler) OpenAs(id uint64) (file device.OpenFile, isOpen bool) {
	h.lock.Do(func() {
		n := h.nodes.Get(id)
		isOpen = n != nil && n.Is(inode.Open) && !n.IsDir()
		if isOpen {
			mayBeDirty := slices.ContainsFunc(h.files.WritersLocked(n), (*openfile.Handle).Reads)
			file = device.OpenFile{Name: n.Dentry().Name, Mount: h.config.Number, MayBeDirty: mayBeDirty}
		}
	})
	return file, isOpen
}
