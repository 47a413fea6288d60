package cache

import (
	"time"

	"stagefs/cache/internal/wire"
)

// touchWorkers is how many files a client touches at once. Nobody waits for it, so it is kept small.
const touchWorkers = 4

// toucher reads a byte of the origin's files that have long been served from the cache alone.
// view.mu guards it.
type toucher struct {
	touch   func(path string, version Version) error
	queue   []wire.Touch
	asked   map[uint64]struct{} // copies that have been queued since then
	since   time.Time
	workers int
}

// KeepSourcesInUse protects the origin's files from a purge by access time. When the mount opens a
// copy whose source the cache has not read for a week, touch is called in the background, and should
// read one byte of that version. If it fails, a later use tries again, usually a day later or in another job.
//
// It takes a function because a [Reader]'s source has often been closed by then.
func (c *Cache) KeepSourcesInUse(touch func(path string, version Version) error) {
	v := c.view
	v.mu.Lock()
	defer v.mu.Unlock()
	v.toucher = toucher{touch: touch, asked: map[uint64]struct{}{}}
}

// Touch takes the ledger's requests. One that finds no room comes again with the copy's next use.
func (v *view) Touch(requests []wire.Touch) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.toucher.touch == nil || v.left {
		return
	}
	for _, request := range requests {
		v.queueTouchLocked(request)
	}
}

func (v *view) queueTouchLocked(request wire.Touch) {
	t := &v.toucher
	mayForget := len(t.asked) >= maxHints || time.Since(t.since) > retouchAfter
	if mayForget && t.workers == 0 {
		clear(t.asked)
		t.since = time.Now()
	}
	if _, asked := t.asked[request.ID]; asked || len(t.asked) >= maxHints {
		return
	}
	t.asked[request.ID] = struct{}{}
	t.queue = append(t.queue, request)
	if t.workers < touchWorkers {
		t.workers++
		go v.touchQueued()
	}
}

func (v *view) touchQueued() {
	t := &v.toucher
	v.mu.Lock()
	defer v.mu.Unlock()
	for len(t.queue) > 0 {
		request := t.queue[0]
		t.queue = t.queue[1:]
		v.mu.Unlock()
		err := t.touch(request.Path, request.Version)
		v.mu.Lock()
		if err == nil {
			v.outbox.report.Touched = appendHint(v.outbox.report.Touched, request.ID)
			v.link.FlushSoon()
		}
	}
	t.workers--
}
