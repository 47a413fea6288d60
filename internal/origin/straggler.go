package origin

import (
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// stragglerLimit is how long a new change waits for a straggler while the origin answers other calls.
// By then it is stuck on something of its own, such as one server of many.
const stragglerLimit = 10 * time.Second

// A straggler is a change that is still in the kernel although nobody waits for it: its caller gave
// up, or its daemon died. Later changes wait for it, or a late truncation would undo their writes.
type straggler struct {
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

// InheritStraggler tells of an earlier daemon's change, which lasts for as long as running is true.
func (o *Origin) InheritStraggler(running func() bool) {
	o.addStraggler(&straggler{running: running, inherited: true})
}

func (o *Origin) addStraggler(s *straggler) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stragglers = append(o.stragglers, s)
}

// liveStragglers leaves out those on a mount that has been replaced, which may never end.
func (o *Origin) liveStragglers() []*straggler {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stragglers = slices.DeleteFunc(o.stragglers, func(s *straggler) bool { return s.remount != o.remount.Load() || !s.running() })
	return slices.Clone(o.stragglers)
}

func (w *waiter) awaitStragglers() error {
	o := w.origin
	for lastDown := time.Now(); ; {
		if o.Down() != nil {
			lastDown = time.Now()
		}
		held := false
		for _, s := range o.liveStragglers() {
			if time.Since(lastDown) > stragglerLimit {
				s.overdue.Store(true)
			}
			held = held || !s.overdue.Load() || s.inherited && w.caller.Repeat
		}
		if !held {
			return nil
		}
		w.remount = o.remount.Load()
		if err := w.sleep(tick / 5); err != nil {
			return err
		}
	}
}
