package fs

import "github.com/hanwen/go-fuse/v2/fuse"

// Flush comes at every close of a descriptor, and is the last chance to report an error.
func (h handler) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if h.frozen {
		return fuse.ENOSYS
	}
	return h.serve(&in.InHeader, func(r request) error {
		var w *handle
		h.locked(func() {
			w = h.handles[in.Fh]
		})
		if w == nil {
			return nil
		}
		// The data has to be on the origin before another node can have the lock.
		defer h.unlockWhere(r.caller, r.node, func(owner lockOwner, _ *lock) bool {
			return owner == lockOwner{id: in.LockOwner}
		})
		if w.origin == nil {
			return nil
		}
		if r.As = w.as; h.failIfKilled(r.caller, r.node) {
			return nil
		}
		if err := h.confirm(r.caller, w, flushOnly); err != nil {
			h.saveWrote(r.caller, r.node, err)
			return err
		}
		return h.saveFlushed(r.caller, w)
	})
}

// Release comes a moment after the last close. Nobody waits for it.
func (h handler) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	h.releasing.Add(1)
	defer h.releasing.Add(-1)
	var closed *handle
	if h.locked(func() { closed = h.handles[in.Fh] }); closed == nil {
		return
	}
	c, n := h.as(closed.as), closed.node
	c.Repeat = true // Whether it is or not, publishing must be safe to repeat.
	finish := func() error {
		h.unlockWhere(c, n, func(_ lockOwner, l *lock) bool { return l.handle == closed.id })
		h.locked(func() { h.closeHandle(closed) })
		return nil
	}
	if closed.origin == nil {
		_ = finish()
		return
	}
	// Pages of a mapping can be written after the last FLUSH.
	if err := h.confirm(c, closed, flushOnly); err != nil {
		h.config.Log.Error("the origin reported an error after the last close", "file", h.describe(n), "cause", err)
		h.saveWrote(c, n, err)
	}
	// With the claim, two last writers cannot each leave the save to the other.
	if h.holding(c, n, func() error { h.saveReleased(c, closed); return finish() }) != nil {
		_ = finish()
	}
}
