package stageout

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/copying"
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

// Open readies a local layer, and must come before the job can see that. The caller must call Close.
func Open(c Config) (*Mirror, error) {
	m := newMirror(newDelivering(c))
	if err := m.connect(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), openLimit)
	defer cancel()
	m.state = cachedir.OutputsState{Seen: control.Path(c.Seen), Boot: bootID(), Since: c.Destination.Since}
	err := m.imitateRights(ctx, m.remote(ctx))
	if err == nil {
		err = m.layer.SetState(m.state)
	}
	if err != nil {
		m.origin.Load().Close()
		return nil, err
	}
	c.Destination.awaitTick()
	return m, nil
}

func newMirror(d *delivering) *Mirror {
	return &Mirror{
		delivering: d, meter: meter{pulse: new(pulse)}, flushes: make(chan *flush), stopped: make(chan struct{}),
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

func (m *Mirror) remote(ctx context.Context) remote {
	return newRemote(ctx, m.origin.Load(), &m.meter)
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
func (m *Mirror) Progress() copying.Progress { return m.meter.Progress() }

func (m *Mirror) run(ctx context.Context) {
	defer close(m.stopped)
	for {
		pause := max(scanEvery, scanShare*processorTimeOf(func() { m.look(false) }))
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

// processorTimeOf leaves out the waits for a core, which would make scans rare on a busy node.
func processorTimeOf(work func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before)
	work()
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after)
	return time.Duration(after.Nano() - before.Nano())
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
		m.state = cachedir.OutputsState{Seen: m.state.Seen, Boot: m.state.Boot, Since: m.state.Since}
	}
	if !hadChanges && len(m.diff.changed) == 0 {
		return
	}
	delivered, closed := m.watch.marks()
	next := m.state
	next.DeliveredBefore = int64(delivered)
	next.ClosedBefore = int64(closed)
	if !next.Ended {
		next.Cut = m.watch.lingering()
	}
	if !reflect.DeepEqual(next, m.state) {
		m.state = next
		_ = m.layer.SetState(next) // An older record only costs some comparing.
	}
}

// Close stops the mirror, and closes the layer. It releases that if everything has arrived.
func (m *Mirror) Close() {
	defer m.layer.Close()
	if m.stop == nil { // No job has written there.
		m.origin.Load().Close()
		m.layer.Release()
		return
	}
	m.shutDown()
}

// shutDown leaves in the layer only what has not arrived.
func (m *Mirror) shutDown() {
	m.stop()
	<-m.stopped
	m.origin.Load().Close()
	m.look(false)
	switch {
	case m.restingSince == 0, m.left["."] != nil: // A task was lost, or nothing is sure to have arrived.
	case len(m.left) == 0 && len(m.diff.changed) == 0:
		m.layer.Release()
	default:
		m.prune()
		m.sync()
	}
}

// sync makes the files that are kept outlast a crash of the node.
func (m *Mirror) sync() {
	layer, err := os.Open(m.layer.Files)
	if err != nil {
		return
	}
	defer layer.Close()
	if unix.Syncfs(int(layer.Fd())) == nil {
		m.state.Synced = true
		_ = m.layer.SetState(m.state)
	}
}

// prune removes from the layer the whiteouts, all that has arrived, and the directories that are then empty.
func (m *Mirror) prune() {
	removeWhiteouts(m.layer.Files)
	var arrived []string
	for path := range m.diff.entries {
		if m.watch.sightings[path] == nil && path != "." {
			arrived = append(arrived, path)
		}
	}
	slices.Sort(arrived)
	for _, path := range slices.Backward(arrived) {
		flags := 0
		if m.diff.entries[path].isDir() {
			flags = unix.AT_REMOVEDIR
		}
		_ = unix.Unlinkat(unix.AT_FDCWD, filepath.Join(m.layer.Files, path), flags)
	}
	m.state.DeliveredBefore = 0
	_ = m.layer.SetState(m.state)
}
