package stageout

import (
	"context"
	"errors"
	"slices"
	"time"
)

// lane runs one round at a time. Logs have their own, so that they flow while a checkpoint is being copied.
type lane struct {
	round  *round // nil while it is idle
	cancel context.CancelCauseFunc
	done   chan struct{}
	next   time.Time // before which no round begins
}

const (
	fileLane = iota
	logLane
)

func (l *lane) isReady() bool { return l.round == nil && time.Now().After(l.next) }

func (m *Mirror) startFiles(ctx context.Context) {
	if !m.lanes[fileLane].isReady() {
		return
	}
	f := fate{signalled: instant(m.signalled.Load())}
	paths, removals := m.watch.next(now().sub(f.signalled) < holdLimit)
	if m.keepsOld && len(paths) == 0 {
		return
	}
	if len(paths)+len(removals) > 0 {
		m.keepsOld = false
		m.start(ctx, fileLane, m.newRound(paths, removals, f))
	}
}

func (m *Mirror) startLogs(ctx context.Context) {
	if !m.lanes[logLane].isReady() {
		return
	}
	paths := m.watch.newLogs()
	if files := m.lanes[fileLane].round; files != nil {
		paths = slices.DeleteFunc(paths, func(path string) bool { return files.changes[path] != nil })
	}
	if len(paths) > 0 {
		m.start(ctx, logLane, m.newRound(paths, nil, fate{}))
	}
}

func (m *Mirror) start(ctx context.Context, which int, r *round) {
	l := &m.lanes[which]
	ctx, l.cancel = context.WithCancelCause(ctx)
	r.ofLogs = which == logLane
	r.remote = m.remote(ctx)
	if r.ofLogs { // The progress that is shown is the other round's.
		r.remote.meter = &meter{pulse: m.meter.pulse}
	}
	r.staging = newStaging(r.remote, m.destination, m.layer, m.record.touchIfOlder)
	l.round = r
	l.done = make(chan struct{})
	go func(done chan<- struct{}) {
		defer close(done)
		r.run()
	}(l.done)
}

// awaitLanes waits for the rounds that are under way, and ends them if ctx does.
func (m *Mirror) awaitLanes(ctx context.Context) (concluded []*round) {
	for which := range m.lanes {
		if l := &m.lanes[which]; l.round != nil {
			cancel := l.cancel
			stop := context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })
			<-l.done
			stop()
			concluded = append(concluded, m.conclude(which))
		}
	}
	return concluded
}

// conclude learns from a round that has ended.
func (m *Mirror) conclude(which int) *round {
	l := &m.lanes[which]
	r := l.round
	l.cancel(nil)
	*l = lane{}
	var logBytes int64
	goneDirs := map[string]bool{}
	for path, c := range r.changes {
		m.concludeChange(path, c)
		if gone, is := errors.AsType[errDirectoryGone](c.err); is {
			goneDirs[gone.path] = true
		}
		logBytes += c.version.size
	}
	for dir := range goneDirs {
		if dir != "." || m.connect() == nil {
			m.record.forgetTree(dir)
		}
	}
	m.result.add(r)
	if r.ofLogs {
		l.next = time.Now().Add(max(logEvery, time.Duration(logBytes/logSpeed)*time.Second))
		return r
	}
	if r.captured {
		m.watch.waitingSince = 0
	}
	m.keepsOld = r.keepsOld && r.fate.ended != 0
	if err := r.trouble(); err == nil {
		m.retries.Reset()
	} else if !errors.Is(err, errChanged) && !errors.Is(err, errInDoubt) {
		l.next = time.Now().Add(m.retries.NextBackOff())
	}
	return r
}

func (m *Mirror) concludeChange(path string, c *change) {
	s := m.watch.sightings[path]
	switch {
	case c.done:
		m.watch.arrived(path, c.version)
	case errors.Is(c.err, errChanged):
		m.restless[path] = true
	case errors.Is(c.err, errInDoubt):
		m.watch.hold(path, c.version)
	case s == nil:
	case errors.Is(c.err, errNotALog):
		s.isLog, s.notLog = false, true
	case isRefusal(c.err) && s.version == c.version:
		s.refusal = c.err
	}
}
