package stageout

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// scanShare keeps the scans of a large tree to a twentieth of one core.
const scanShare = 20

// Config describes a Mirror.
type Config struct {
	Local       string // the directory on the local disk
	Seen        string // the path by which the job knows Local
	Destination string // see [Prepare]
	Notes       Notes
}

// phase says which files are ready to be copied.
type phase int

const (
	running  phase = iota // those that are closed and quiet
	hurrying              // those that are closed or quiet, since the job may soon be killed
	ended                 // all
)

// delivery is a file or a symbolic link that this mirror has put in the destination.
type delivery struct {
	version  version
	checksum uint64
	// certain is unset if the file was open or young, and so may have changed within its version.
	certain bool
}

type failure struct {
	err    error
	pauses backoff.BackOff
	retry  time.Time
}

// Mirror keeps a destination in step with a local directory.
type Mirror struct {
	config      Config
	destination *destination
	ctx         context.Context
	giveUp      context.CancelCauseFunc
	wake        chan struct{} // cuts the pause between scans short
	idle        chan struct{} // is sent to when busy becomes empty
	done        chan struct{} // closed when run has returned
	slots       chan struct{} // holds a token for each running copier

	// These belong to the goroutine of run.
	missingSince map[string]time.Time // of what was delivered and is no longer there locally
	modes        map[string]uint32    // see scan

	mu        sync.Mutex
	phase     phase
	delivered map[string]delivery
	busy      map[string]task // queued, or being copied or renamed
	failures  map[string]failure
}

// Start starts copying. The caller must call Finish.
func Start(config Config) *Mirror {
	m := &Mirror{
		config:       config,
		destination:  &destination{root: config.Destination, notes: config.Notes, directories: map[string]directory{}},
		wake:         make(chan struct{}, 1),
		idle:         make(chan struct{}, 1),
		done:         make(chan struct{}),
		slots:        make(chan struct{}, copiers),
		missingSince: map[string]time.Time{},
		modes:        map[string]uint32{},
		delivered:    map[string]delivery{},
		busy:         map[string]task{},
		failures:     map[string]failure{},
	}
	m.ctx, m.giveUp = context.WithCancelCause(context.Background())
	go m.run()
	return m
}

// Hurry starts copying the rest at once, because the job is about to be killed.
func (m *Mirror) Hurry() { m.enter(hurrying) }

func (m *Mirror) enter(next phase) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if next > m.phase {
		m.phase = next
		clear(m.failures)
		notify(m.wake)
	}
}

func (m *Mirror) currentPhase() phase {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.phase
}

func (m *Mirror) run() {
	defer close(m.done)
	for now := running; now != ended; now = m.currentPhase() {
		local := scan(m.config.Local, nil)
		pause := scanEvery
		if now == running {
			pause = max(pause, scanShare*time.Since(local.taken))
		}
		m.startCopies(local, now)
		next := time.After(pause)
		for waiting := true; waiting; {
			if m.isIdle() {
				m.followRemovals(local, now)
			}
			select {
			case <-m.idle:
			case <-next:
				waiting = false
			case <-m.wake:
				waiting = false
			}
		}
	}
	m.copyTheRest()
}

func (m *Mirror) isIdle() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.busy) == 0
}

func (m *Mirror) awaitIdle() {
	for !m.isIdle() {
		<-m.idle
	}
}

func (m *Mirror) isBusyLocked(path string) bool {
	_, busy := m.busy[path]
	return busy
}

// conclude records how the work on a path went.
func (m *Mirror) conclude(path string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		delete(m.failures, path)
		m.destination.noteProgress()
		return
	}
	pauses := m.failures[path].pauses
	if pauses == nil {
		pauses = &backoff.ExponentialBackOff{InitialInterval: scanEvery, Multiplier: 2, MaxInterval: maxRetryPause}
	}
	m.failures[path] = failure{err: err, pauses: pauses, retry: time.Now().Add(pauses.NextBackOff())}
}

func notify(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
