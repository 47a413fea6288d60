package journal

import (
	"sync"
	"time"

	"stagefs/internal/sys/pace"
)

// livenessCheck is how often a waiter asks whether to give up. The kernel cannot kill a caller
// whose request we have read, and reports an interruption only once, so we have to look.
const livenessCheck = 100 * time.Millisecond

// Lock is the one mutex that guards all of a mount's state.
//
// A critical section is one step in the journal: a later server sees all of its changes or none.
// Nothing slow may run inside a step, so work that could block is put off until the step ends.
type Lock struct {
	commit func()

	mu    sync.Mutex
	later []func()
	woken chan struct{} // closed by Wake; nil while nobody waits
	pacer pace.Pacer
}

// NewLock makes a lock that calls commit at the end of each step, before it is released.
func NewLock(commit func()) *Lock { return &Lock{commit: commit} }

// Do runs work as one step, and then what work has put off.
func (l *Lock) Do(work func()) {
	for _, later := range l.run(work) {
		later()
	}
}

func (l *Lock) run(work func()) (later []func()) {
	l.mu.Lock()
	var finished bool
	defer func() {
		if !finished { // A panic is about to end the process, and the next server must not see half a step.
			l.commit = func() {}
		}
		l.mu.Unlock()
	}()
	work()
	later = l.endStep()
	finished = true
	return later
}

func (l *Lock) endStep() (later []func()) {
	l.commit()
	later = l.later
	l.later = nil
	return later
}

// After puts off work that may block until the lock is released. Call it inside a step.
func (l *Lock) After(work func()) { l.later = append(l.later, work) }

// Pace is for each round of a loop, inside a step, that may be long. Now and then it ends the step
// and begins another, so the loop must expect any change between two rounds.
func (l *Lock) Pace() { l.pacer.Step(l.pause, l.mu.Lock) }

// pause ends a step, and does what it has put off.
func (l *Lock) pause() {
	later := l.endStep()
	l.mu.Unlock()
	for _, work := range later {
		work()
	}
}

// Wake has every Await look at its condition again. Call it inside a step.
func (l *Lock) Wake() {
	if l.woken != nil {
		close(l.woken)
		l.woken = nil
	}
}

// Await runs ready as a step, and again after each Wake, until it is true or giveUp has an error.
func (l *Lock) Await(giveUp func() error, ready func() bool) error {
	for {
		var woken chan struct{}
		l.Do(func() {
			if ready() {
				return
			}
			if l.woken == nil {
				l.woken = make(chan struct{})
			}
			woken = l.woken
		})
		if woken == nil {
			return nil
		}
		if err := giveUp(); err != nil {
			return err
		}
		select {
		case <-woken:
		case <-time.After(livenessCheck):
		}
	}
}
