package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
)

// Fsync pushes the file's writes to the origin, and then shows it as others have left it. MPI-IO
// relies on both: write, fsync, barrier, fsync, read.
func (h *handler) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return h.serve(&in.InHeader, func(r request.Request) error {
		open := h.handle(in.Fh)
		if open == nil {
			return nil
		}
		r.As = open.As()
		level := openfile.SyncAll
		if dataOnly := in.FsyncFlags&1 != 0; dataOnly {
			level = openfile.SyncData
		}
		if err := h.saves.Sync(r.Caller, open, level); err != nil {
			return err
		}
		h.files.AfterSync(r.Caller, r.Node)
		return nil
	})
}

// Flush comes at every close of a descriptor, and is the last chance to report an error.
func (h *handler) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if !h.policy.ReportsErrorsLate() && !h.policy.OriginLocks {
		return fuse.ENOSYS
	}
	return h.serve(&in.InHeader, func(r request.Request) error {
		open := h.handle(in.Fh)
		if open == nil {
			return nil
		}
		// The data has to be on the origin before another node can have the lock.
		defer h.locks.CloseOwner(r.Origin(), r.Node.ID(), in.LockOwner)
		if open.Origin() == nil {
			return nil
		}
		r.As = open.As()
		return h.saves.Flush(r.Caller, open)
	})
}

// Release comes a moment after the last close. Nobody waits for it.
func (h *handler) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	open := h.handle(in.Fh)
	if open == nil {
		return
	}
	c := request.As(open.As())
	c.Repeat = h.device.Repeated(in.Unique)
	closeHandle := func() {
		h.locks.CloseHandle(c.Origin(), open.Node().ID(), open.ID())
		h.lock.Do(func() { h.files.CloseLocked(open) })
	}
	if open.Origin() == nil {
		closeHandle()
	} else {
		h.saves.Release(c, open, closeHandle)
	}
}
