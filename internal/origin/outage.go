package origin

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/await"
	"stagefs/internal/sys/descriptor"
)

var errSilent = errors.New("no answer")

type outage struct {
	cause error
	start time.Time
}

// probe asks the root's server twice. BeeGFS answers statfs from a cache for 10 s, and Lustre's does not
// wait for a server. A forced stat does, though sshfs may answer that one itself.
type probe struct {
	done  chan struct{}
	start time.Time
}

// Down returns the cause of the present outage, or nil.
func (o *Origin) Down() error {
	if now := o.outage.Load(); now != nil {
		return now.cause
	}
	return nil
}

// Outages counts the outages so far.
func (o *Origin) Outages() int64 { return o.outages.Load() }

func (o *Origin) isClosed() bool { return await.Happened(o.closed) }

// fail starts an outage, unless there is one.
func (o *Origin) fail(cause error) {
	o.failing.Lock()
	defer o.failing.Unlock()
	if o.Down() != nil {
		return
	}
	if o.partial.cause() == nil { // Otherwise it began with a part, and is counted.
		o.outages.Add(1)
	}
	o.config.Log.Warn("origin is unreachable: cached files are served, other calls wait",
		"origin", o.config.Path, "cause", cause)
	now := &outage{cause, time.Now()}
	o.outage.Store(now)
	go func() {
		reopening := make(chan struct{}, 2) // A try on a hung mount never returns.
		for round := 0; o.outage.Load() == now && !o.isClosed(); round++ {
			time.Sleep(tick)
			o.checkOn()
			if round%5 == 0 && len(reopening) < cap(reopening) {
				reopening <- struct{}{}
				go func() { o.reopen(); <-reopening }()
			}
		}
	}()
}

// checkOn starts a probe, unless one is running or has only just run.
func (o *Origin) checkOn() *probe {
	o.mu.Lock()
	defer o.mu.Unlock()
	if p := o.probe; p != nil {
		select {
		case <-p.done:
			if time.Since(p.start) < tick {
				return p
			}
		default:
			return p
		}
	}
	p := &probe{done: make(chan struct{}), start: time.Now()}
	if o.probe = p; o.root == nil {
		close(p.done)
		return p
	}
	go o.runProbe(p, o.root.Hold(), o.remount.Load())
	return p
}

func (o *Origin) runProbe(p *probe, root *descriptor.FD, remount uint32) {
	defer close(p.done)
	defer root.Release()
	err := o.probeWith(func() error { return statfs(root.N, &unix.Statfs_t{}) })
	if err == nil {
		err = o.probeWith(func() error {
			_, err := statx(root.N, true)
			return err
		})
	}
	failingOver := errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENODEV)
	switch {
	case o.remount.Load() != remount || errors.Is(err, unix.EINTR):
	case Unreachable(err) || doubtful(err) || failingOver:
		o.fail(err)
	default:
		if ended := o.outage.Swap(nil); ended != nil {
			o.config.Log.Warn("origin is back", "origin", o.config.Path, "after", time.Since(ended.start).Round(tick))
		}
	}
}

// probeWith starts an outage if a call stays silent. A caller asks for a probe after half of patience,
// so that happens after all of it.
func (o *Origin) probeWith(call func() error) error {
	silence := time.AfterFunc(patience/2, func() { o.fail(errSilent) })
	defer silence.Stop()
	return o.config.As.Act(call)
}
