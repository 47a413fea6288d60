package fs

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/settle"
)

// endPatience is how long the end of a mount waits for the origin.
const endPatience = 10 * time.Second

// Mount serves one FUSE connection. It starts and ends the parts that do the work.
type Mount struct {
	*core
	files       *openFiles
	versions    *versions
	passthrough *passthrough
	directories *directories
	saver       *saver
	backups     *backups
	closes      *pendingCloses
	inFlight    *inFlight
	retries     *retries
	listener    *listener
	tree        *prefetchTree
	observer    *observer
	lent        lentSources

	stop sync.Once
}

// Prepare readies a process for serving mounts. Call it once, before the process opens or
// receives any file on network storage.
func Prepare() { device.StartNotifiers() }

// Start serves a mount, from where an earlier server left it if one did.
func Start(config Config) (*Mount, error) {
	m, requests := assemble(config)
	// The journal is left alone unless we can serve: releasing a restored mount closes its open files for good.
	err := m.connect(requests)
	if err == nil {
		err = m.restore()
	}
	if err != nil {
		m.release()
		return nil, err
	}
	m.startHidingRights()
	if config.TraceFile != "" && !m.counts.inherited {
		m.observer.prefetcher.StartTrace(config.TraceFile, config.WriteTrace)
	}
	m.device.Serve()
	m.background(m.reclaim)
	m.background(m.keepHouse)
	// No path's lookup asks for the root's attributes, and in an outage it would be too late.
	m.waitAtMost(50*time.Millisecond, func() { _ = m.versions.refresh(m.self(), m.nodes.Root()) })
	return m, nil
}

func (m *Mount) connect(requests handler) (err error) {
	m.device, err = device.Open(m.config.Device, m.config.Requests, requests, m.config.options(m.policy))
	if err != nil {
		return err
	}
	m.kernel = invalidate.New(m.device)
	m.passthrough.enabled = m.policy.Passthrough && m.device.MayPassThrough()
	clone, held := m.takeHeld(CloneKey)
	if !held {
		clone = -1
	}
	if err := m.device.UseClone(clone); err != nil {
		m.log.Debug("cannot clone the FUSE connection", "cause", err)
	}
	return nil
}

// Unmounted is closed once the kernel has let go of the mount.
func (m *Mount) Unmounted() <-chan struct{} { return m.device.Gone() }

// Settle waits, that long at most, for the files that have been closed to be done with, unless
// the origin is down. The kernel reports a last close only after it has returned.
func (m *Mount) Settle(limit time.Duration) { m.closes.await(limit) }

// JobSignalled says that the job got a signal at that time, which may have cut saves short.
func (m *Mount) JobSignalled(at time.Time) { m.saver.jobSignalled(at) }

// JobEnded says how the job ended at that time, which decides whether the files that its saves replaced stay.
func (m *Mount) JobEnded(at time.Time, succeeded bool) { m.backups.endJob(at, succeeded) }

// Pause stops serving, for another server to take over. Requests that are still unanswered
// after a short wait, such as waits for a lock, are left for it.
func (m *Mount) Pause() {
	m.device.Stop(time.Second)
	m.files.clock.Finish(0)
	m.lock.Do(m.counts.Snapshot)
}

// End stops serving for good. If the kernel has let go, it publishes the saves whose RELEASE
// was lost on the way; any other pending save is discarded.
func (m *Mount) End() {
	defer m.observer.prefetcher.EndTrace()()
	m.device.Stop(0)
	m.Settle(endPatience)
	select {
	case <-m.Unmounted():
		m.saver.mountEnded(true)
	default:
		m.saver.mountEnded(false)
	}
	m.backups.mountEnded()
	m.observer.prefetcher.Stop()
	if m.origin.Down() == nil {
		m.files.clock.Finish(2 * settle.Window)
	} else {
		m.files.clock.Finish(0)
	}
	m.release()
}

func (m *Mount) release() {
	m.stop.Do(func() { close(m.stopping) })
	m.origin.Close()
	if m.device != nil { // Those who were waiting for the origin get their answer.
		m.device.Stop(time.Second)
	}
	m.lock.Do(func() {
		for _, h := range m.files.handles.byID {
			m.files.closeHandleLocked(h)
		}
		for id := range m.directories.streams {
			m.directories.closeStreamLocked(id)
		}
		m.paths.workDirs.dropWhere(func(*node) bool { return true })
	})
	m.lock.Do(m.records.Close)
	for _, fd := range m.config.Held {
		_ = unix.Close(fd)
	}
	if m.device != nil {
		m.device.Close()
	}
	m.cache.Leave()
	if m.config.Scratch != nil {
		m.config.Scratch.Close()
	}
}
