package origin

import (
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// An abandonedCall is a change that is still in the kernel although nobody waits for it: its caller gave
// up, or its server died. Later changes wait for it, or a late truncation would undo their writes.
type abandonedCall struct {
	running   func() bool
	remount   uint32
	inherited bool // so it may be the first try of any repeated change, which waits without a limit
	overdue   atomic.Bool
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

// InheritAbandoned tells of an earlier server's change, which lasts for as long as running is true.
func (o *Origin) InheritAbandoned(running func() bool) {
	o.addAbandoned(&abandonedCall{running: running, inherited: true})
}

func (o *Origin) addAbandoned(s *abandonedCall) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.abandoned = append(o.abandoned, s)
}

// liveAbandoned leaves out those on a mount that has been replaced, which may never end.
func (o *Origin) liveAbandoned() []*abandonedCall {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.abandoned = slices.DeleteFunc(o.abandoned, func(s *abandonedCall) bool { return s.remount != o.remount.Load() || !s.running() })
	return slices.Clone(o.abandoned)
}

func (w *waiter) awaitAbandoned() error {
	o := w.origin
	for lastDown := time.Now(); ; {
		if o.Down() != nil {
			lastDown = time.Now()
		}
		held := false
		for _, s := range o.liveAbandoned() {
			if time.Since(lastDown) > abandonedLimit {
				s.overdue.Store(true)
			}
			held = held || !s.overdue.Load() || s.inherited && w.caller.Repeat
		}
		if !held {
			return nil
		}
		w.remount = o.remount.Load()
		if err := w.sleep(abandonedCheck); err != nil {
			return err
		}
	}
}
