package origin

import (
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// stragglerLimit is how long changes wait for a straggler while the origin answers other calls.
// By then it is stuck on something of its own, such as one server of many.
const stragglerLimit = 10 * time.Second

// A straggler is a change that is still in the kernel although nobody waits for it: its caller gave
// up, or its daemon died. Later changes wait for it, or a late truncation would undo their writes.
type straggler struct {
	running func() bool
	remount uint32
}

type stragglers struct {
	mu  sync.Mutex
	all []*straggler
}

// WatchChanges has watch told, on that thread, when a thread begins and ends a change.
// Call it before the first change.
func (o *Origin) WatchChanges(watch func(thread uint32, changing bool)) { o.watch = watch }

// beginChange keeps the goroutine on its thread until end.
func (o *Origin) beginChange() (end func()) {
	runtime.LockOSThread()
	thread := uint32(unix.Gettid())
	o.watch(thread, true)
	return func() {
		o.watch(thread, false)
		runtime.UnlockOSThread()
	}
}

// AddStraggler makes changes wait for as long as running is true.
func (o *Origin) AddStraggler(running func() bool) { o.addStraggler(running, o.remount.Load()) }

func (o *Origin) addStraggler(running func() bool, remount uint32) {
	o.stragglers.mu.Lock()
	defer o.stragglers.mu.Unlock()
	o.stragglers.all = append(o.stragglers.all, &straggler{running, remount})
}

// oldest forgets done, if that is still the oldest, and returns the one that is now, or nil.
func (s *stragglers) oldest(done *straggler) *straggler {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.all) > 0 && s.all[0] == done {
		s.all = s.all[1:]
	}
	if len(s.all) == 0 {
		return nil
	}
	return s.all[0]
}

// awaitStragglers does not wait for those on a mount that has been replaced, which may never end.
func (w *waiter) awaitStragglers() error {
	o, lastDown := w.origin, w.start
	for s := o.stragglers.oldest(nil); s != nil; s = o.stragglers.oldest(s) {
		for s.remount == o.remount.Load() && time.Since(lastDown) < stragglerLimit && s.running() {
			w.remount = s.remount
			if err := w.sleep(tick / 10); err != nil {
				return err
			}
			if o.Down() != nil {
				lastDown = time.Now()
			}
		}
	}
	return nil
}
