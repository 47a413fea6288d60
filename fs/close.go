package fs

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// Fsync pushes the file's writes to the origin, and then shows it as others have left it. MPI-IO
// relies on both: write, fsync, barrier, fsync, read.
func (w *writes) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return w.serve(&in.InHeader, func(r request) (err error) {
		var writer *handle
		w.lock.Do(func() {
			own := w.files.handles.byID[in.Fh]
			if own == nil {
				return
			}
			f := own.node.Open
			r.As = own.as
			err = f.save.Failure()
			for _, other := range f.writers { // A reader's fsync is for what the writers wrote.
				if other.origin != nil && (writer == nil || other == own) {
					writer = other
				}
			}
		})
		if err == nil && writer != nil {
			level := syncAll
			if dataOnly := in.FsyncFlags&1 != 0; dataOnly {
				level = syncData
			}
			err = w.saver.confirm(r.caller, writer, level)
		}
		if err == nil && writer != nil {
			err = w.saver.synced(r.caller, r.node)
		}
		if err == nil {
			w.versions.afterSync(r.caller, r.node)
		}
		return w.saver.told(r.node, err)
	})
}

// Flush comes at every close of a descriptor, and is the last chance to report an error.
func (w *writes) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if !w.policy.ReportsErrorsLate() && !w.policy.OriginLocks {
		return fuse.ENOSYS
	}
	return w.serve(&in.InHeader, func(r request) error {
		h := w.files.handle(in.Fh)
		if h == nil {
			return nil
		}
		// The data has to be on the origin before another node can have the lock.
		defer w.files.locks.CloseOwner(r.Caller, r.node.ID(), in.LockOwner)
		if h.origin == nil {
			return nil
		}
		r.As = h.as
		if w.saver.closedByKill(r.caller, r.node) {
			return nil
		}
		if err := w.saver.confirm(r.caller, h, flushOnly); err != nil {
			return err
		}
		return w.saver.closed(r.caller, h)
	})
}

// Release comes a moment after the last close. Nobody waits for it.
func (w *writes) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	h := w.files.handle(in.Fh)
	if h == nil {
		return
	}
	c, n := callerAs(h.as), h.node
	c.Repeat = w.device.Repeated(in.Unique)
	finish := func() {
		w.files.locks.CloseHandle(c.Caller, n.ID(), h.id)
		w.lock.Do(func() { w.files.closeHandleLocked(h) })
	}
	if h.origin == nil {
		finish()
		return
	}
	if w.policy.ReportsErrorsLate() { // Pages of a mapping can be written after the last FLUSH.
		_ = w.saver.confirm(c, h, flushOnly)
	}
	// With the name locked, two last writers cannot each leave the save to the other.
	err := w.withNameLock(c, n, func() error {
		w.saver.released(c, n)
		finish()
		return nil
	})
	if err != nil {
		finish()
	}
}

// pendingCloses waits for the work that follows a close after the program has gone on.
type pendingCloses struct {
	*core
	cleanUps int // removals of temporary files that are still running
}

// await waits, that long at most, for the files that have been closed to be done with, unless the
// origin is down.
func (p *pendingCloses) await(limit time.Duration) {
	deadline := time.Now().Add(limit)
	tooLate := func() bool { return time.Now().After(deadline) || p.origin.Down() != nil }
	p.device.AwaitReleases(tooLate)
	_ = p.core.await(p.self(), func() bool { return p.cleanUps == 0 || tooLate() })
}

// cleanUp runs work that await is to wait for. The caller itself waits only briefly: it may be dying.
func (p *pendingCloses) cleanUp(work func()) {
	p.lock.Do(func() { p.cleanUps++ })
	p.waitAtMost(time.Second, func() {
		defer p.lock.Do(func() {
			p.cleanUps--
			p.lock.Wake()
		})
		work()
	})
}
