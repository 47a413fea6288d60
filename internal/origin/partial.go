package origin

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// A parallel file system can lose one storage target and go on serving the rest. Its root then
// answers every probe, while calls on some files hang or fail. That is a partial outage: those files
// are treated as in any outage, and all others stay as fresh and as quick as before.

// maxOverdue bounds the threads that stuck calls can take. Past it they keep their workers.
const maxOverdue = 2048

var errStuck = errors.New("some files do not answer")

// fileKey tells which file a call is about: by its path, or by its inode if it is open.
type fileKey struct {
	path string
	ino  uint64
}

func (t Target) key() fileKey {
	if t.File != nil {
		return fileKey{ino: t.File.ino.Load()}
	}
	return t.Path.key()
}

// partialOutage is the calls that are overdue, and the files that are out of reach.
type partialOutage struct {
	overdue atomic.Int32

	mu        sync.Mutex
	stuck     map[fileKey]int // how many calls on each
	lastError error
	failedAt  time.Time
}

func (p *partialOutage) cause() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.stuck) > 0:
		return errStuck
	case p.lastError != nil && time.Since(p.failedAt) < partialLasts:
		return p.lastError
	}
	return nil
}

func (p *partialOutage) prolongLocked(cause error) {
	p.lastError = cause
	p.failedAt = time.Now()
}

func (p *partialOutage) isStuck(file fileKey) bool {
	if p.overdue.Load() == 0 || file == (fileKey{}) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stuck[file] > 0
}

// Trouble returns why the origin, or a part of it, is out of reach, or nil.
func (o *Origin) Trouble() error { return cmp.Or(o.Down(), o.partial.cause()) }

// notePartial runs change, which begins or prolongs a partial outage. One that begins is counted.
func (o *Origin) notePartial(cause error, change func()) {
	begins := o.Trouble() == nil
	o.partial.mu.Lock()
	begins = begins && len(o.partial.stuck) == 0 && time.Since(o.partial.failedAt) >= partialLasts
	change()
	o.partial.mu.Unlock()
	if begins {
		o.outages.Add(1)
		o.config.Log.Warn("a part of the origin is unreachable: its cached files are served, and other calls on it wait",
			"origin", o.config.Path, "cause", cause)
	}
}

// failPartly is for an error that says that a server is away, while the root answers.
func (o *Origin) failPartly(cause error) {
	o.notePartial(cause, func() { o.partial.prolongLocked(cause) })
}

// runningCall is a call in the kernel. It holds a worker until it ends or is overdue.
type runningCall struct {
	origin *Origin
	file   fileKey
	began  time.Time
	slots  chan struct{}

	mu                    sync.Mutex
	timer                 *time.Timer
	overdue, stuck, ended bool
}

// beginCall is for a call that has taken one of those slots. With the zero file it never counts as stuck.
func (o *Origin) beginCall(file fileKey, slots chan struct{}) *runningCall {
	c := &runningCall{origin: o, file: file, began: time.Now(), slots: slots}
	wait := overdueAfter
	if o.partial.overdue.Load() > 0 {
		wait = overdueSooner
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer = time.AfterFunc(wait, c.check)
	return c
}

func (c *runningCall) check() {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := c.origin
	switch {
	case c.ended || o.isClosed():
	case o.Down() != nil: // Nothing is healthy, and the workers bound the threads.
		c.began = time.Now()
		c.timer.Reset(overdueAfter)
	case !c.overdue && o.partial.overdue.Load() >= maxOverdue:
		c.timer.Reset(overdueAfter)
	case !c.overdue:
		c.overdue = true
		o.partial.overdue.Add(1)
		<-c.slots
		c.timer.Reset(stuckAfter - time.Since(c.began))
	case c.file != fileKey{}:
		c.stuck = true
		o.notePartial(errStuck, func() { o.partial.stuck[c.file]++ })
	}
}

func (c *runningCall) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	c.timer.Stop()
	p := &c.origin.partial
	if !c.overdue {
		<-c.slots
		return
	}
	p.overdue.Add(-1)
	if c.stuck {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.prolongLocked(errStuck)
		p.stuck[c.file]--
		if p.stuck[c.file] == 0 {
			delete(p.stuck, c.file)
		}
	}
}
