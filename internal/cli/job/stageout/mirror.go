package stageout

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"stagefs/internal/origin"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
)

const (
	// scanShare keeps the scans of a large tree to a fortieth of one core.
	scanShare = 40
	// logSpeed is in bytes a second. Each round of logs reads them whole, so large ones get fewer.
	logSpeed = 64 << 20
)

// Config describes a Mirror.
type Config struct {
	Destination Destination
	Local       *cachedir.Outputs
	// Seen is the path by which the job knows Local. It is the destination's own under an overlay.
	Seen   string
	Atomic []string
}

// Mirror keeps a destination in step with a local layer.
type Mirror struct {
	*delivering
	origin    atomic.Pointer[origin.Origin]
	fsType    int64
	meter     meter
	signalled atomic.Int64

	flushes chan *flush
	stop    context.CancelFunc // nil until Start
	stopped chan struct{}

	// The rest belongs to the goroutine of run.
	scanner  scanner
	watch    *watch
	diff     difference      // the last look
	restless map[string]bool // files that have changed under a round
	lanes    [2]lane
	retries  backoff.ExponentialBackOff
	state    cachedir.OutputsState
	result   Result           // so far
	keepsOld bool             // see [round.keepsOld]; it holds until the job has delivered something else
	left     map[string]error // by the last flush
	// restingSince is when the last task was flushed. Only a later task's change ends the rest, and makes it zero.
	restingSince instant
}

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

// Open readies a local layer, and must come before the job can see that. The caller must call Close.
func Open(c Config) (*Mirror, error) {
	m := newMirror(newDelivering(c))
	if err := m.connect(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), openLimit)
	defer cancel()
	m.state = cachedir.OutputsState{Seen: control.Path(c.Seen), Boot: bootID()}
	err := m.imitateRights(ctx, m.remote(ctx, &m.meter))
	if err == nil {
		err = m.layer.SetState(m.state)
	}
	if err != nil {
		m.origin.Load().Close()
		return nil, err
	}
	return m, nil
}

func newMirror(d *delivering) *Mirror {
	return &Mirror{
		delivering: d, flushes: make(chan *flush), stopped: make(chan struct{}),
		scanner: scanner{root: d.layer.Files, unlocked: map[identity]version{}},
		watch:   newWatch(d.layer.Files, d.atomic), restless: map[string]bool{},
		retries: backoff.ExponentialBackOff{InitialInterval: quietTime, Multiplier: 2, MaxInterval: maxRetryPause},
	}
}

func (m *Mirror) connect() error {
	o, fsType, err := m.delivering.connect(m.fsType)
	if err != nil {
		return err
	}
	m.fsType = fsType
	if old := m.origin.Swap(o); old != nil {
		old.Close()
	}
	return nil
}

func (m *Mirror) remote(ctx context.Context, meter *meter) remote {
	return newRemote(ctx, m.origin.Load(), meter)
}

// Start begins to copy in the background.
func (m *Mirror) Start() {
	ctx, stop := context.WithCancel(context.Background())
	m.stop = stop
	go m.run(ctx)
}

// Signalled tells of a signal that may make a program abandon a save, and may soon be followed by a kill.
func (m *Mirror) Signalled(at time.Time) { m.signalled.Store(at.UnixNano()) }

// Progress is that of the round that is under way.
func (m *Mirror) Progress() Progress { return m.meter.progress() }

func (m *Mirror) run(ctx context.Context) {
	defer close(m.stopped)
	for {
		began := time.Now()
		m.look(false)
		pause := max(scanEvery, scanShare*time.Since(began))
		if !m.late && m.restingSince == 0 {
			m.startFiles(ctx)
			m.startLogs(ctx)
		}
		for next := time.After(pause); next != nil; {
			select {
			case <-next:
				next = nil
			case <-m.lanes[fileLane].done:
				m.conclude(fileLane)
			case <-m.lanes[logLane].done:
				m.conclude(logLane)
			case f := <-m.flushes:
				f.result <- m.flush(f)
			case <-ctx.Done():
				m.awaitLanes(ctx)
				return
			}
		}
	}
}

// look scans the layer, and records what a later job would need to know should this one be killed now.
func (m *Mirror) look(unlock bool) {
	hadChanges := len(m.diff.changed) > 0
	m.diff = m.record.compare(m.scanner.scan(unlock))
	m.watch.update(m.diff, m.record.get)
	m.result.DiskFull = m.result.DiskFull || m.diff.diskFull && len(m.diff.changed) > 0
	if m.late {
		return
	}
	if m.restingSince != 0 && m.diff.changedSince(m.restingSince) {
		m.restingSince = 0
		m.state = cachedir.OutputsState{Seen: m.state.Seen, Boot: m.state.Boot}
	}
	if !hadChanges && len(m.diff.changed) == 0 {
		return
	}
	delivered, closed := m.watch.marks()
	if int64(delivered) != m.state.DeliveredBefore || int64(closed) != m.state.ClosedBefore {
		m.state.DeliveredBefore = int64(delivered)
		m.state.ClosedBefore = int64(closed)
		_ = m.layer.SetState(m.state) // An older record only costs some comparing.
	}
}

func (l *lane) isReady() bool { return l.round == nil && time.Now().After(l.next) }

func (m *Mirror) startFiles(ctx context.Context) {
	if !m.lanes[fileLane].isReady() {
		return
	}
	f := fate{signalled: instant(m.signalled.Load())}
	paths, removals := m.watch.next(f.signalled != 0)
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

// newRound plans a round from the last look.
func (m *Mirror) newRound(paths, removals []string, f fate) *round {
	r := &round{
		delivering: m.delivering, shot: m.diff.snapshot, fate: f,
		changes: make(map[string]*change, len(paths)), removals: removals, keepsOld: m.keepsOld,
	}
	cut := m.findCut(f)
	for _, path := range paths {
		s := m.watch.sightings[path]
		earlier, known := m.record.get(path)
		isRewritten := (known || s.lostVersion) && s.size <= chunkSize
		c := &change{
			path: path, source: source{path: filepath.Join(m.layer.Files, path), version: s.version},
			isLog:    s.isLog || earlier.growing && earlier.local.identity == s.identity || s.isRegular() && hasLogName(path) && !s.notLog,
			restless: m.restless[path] || isRewritten && f.ended == 0, cut: cut[path],
			mayHold: s.holdEnds == 0 || m.watch.taken < s.holdEnds, diskFull: s.diskFull,
		}
		c.isLog = c.isLog && !m.atomic.Match(filepath.Base(path))
		c.growing = (s.isOpen() || s.isLog) && (f.ended == 0 || f.others)
		// A log that is open may start anew, as with `> log` in a job that has been submitted again.
		c.mayReplace = !c.growing || s.isOpen() && s.isLog && (hasLogName(path) || filepath.Ext(path) == ".txt" || earlier.growing && s.size < earlier.local.size)
		r.changes[path] = c
	}
	return r
}

func (m *Mirror) findCut(f fate) map[string]bool {
	if !m.state.Ended || !m.late {
		return f.findCut(m.diff.snapshot, m.watch.sightings)
	}
	cut := map[string]bool{}
	for _, path := range m.state.Cut {
		cut[string(path)] = true
	}
	return cut
}

func (m *Mirror) start(ctx context.Context, which int, r *round) {
	l := &m.lanes[which]
	ctx, l.cancel = context.WithCancelCause(ctx)
	r.ofLogs = which == logLane
	r.remote = m.remote(ctx, &m.meter)
	r.staging = newStaging(r.remote, m.destination, m.layer)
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
