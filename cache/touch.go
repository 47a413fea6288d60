package cache

import (
	"time"

	"stagefs/cache/internal/wire"
)

// touchWorkers is how many files a user touches at once. Nobody waits for it, so it is kept small.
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

// KeepSourcesInUse protects the origin's files from a purge by access time. When this user opens a
// copy whose source the cache has not read for a week, touch is called in the background, and should
// read one byte of that version. If it fails, a later use tries again, usually a day later or in another job.
//
// It takes a function because a [Reader]'s source has often been closed by then.
func (u *User) KeepSourcesInUse(touch func(path string, version Version) error) {
	v := u.view
	v.mu.Lock()
	defer v.mu.Unlock()
	v.touchers[u] = &toucher{touch: touch, asked: map[uint64]struct{}{}}
}

// Touch takes the ledger's requests. One that finds no room comes again with the copy's next use.
func (v *view) Touch(requests []wire.Touch) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, request := range requests {
		for u, t := range v.touchers {
			if u.bit&request.Users != 0 {
				v.queueTouchLocked(t, request)
				break
			}
		}
	}
}

func (v *view) queueTouchLocked(t *toucher, request wire.Touch) {
	mayForget := len(t.asked) >= maxHints || time.Since(t.since) > 24*time.Hour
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
		go v.touchQueued(t)
	}
}

func (v *view) touchQueued(t *toucher) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for len(t.queue) > 0 {
		request := t.queue[0]
		t.queue = t.queue[1:]
		v.mu.Unlock()
		err := t.touch(request.Path, Version(request.Version))
		v.mu.Lock()
		if err == nil {
			v.outbox.report.Touched = appendHint(v.outbox.report.Touched, request.ID)
			v.link.FlushSoon()
		}
	}
	t.workers--
}

// stopTouchingLocked drops what a closing user has queued.
func (v *view) stopTouchingLocked(u *User) {
	if t := v.touchers[u]; t != nil {
		t.queue = nil
		delete(v.touchers, u)
	}
}
