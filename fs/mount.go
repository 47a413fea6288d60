package fs

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/peer"
	"stagefs/fs/internal/prefetch"
	"stagefs/fs/internal/save"
	"stagefs/fs/internal/settle"
	"stagefs/fs/internal/usage"
	"stagefs/internal/origin"
	"stagefs/internal/sys/await"
)

// Mount serves one FUSE connection. It starts and ends the parts that do the work.
type Mount struct {
	handler    *handler
	records    *journal.Log
	settling   *settle.Checker
	prefetcher *prefetch.Prefetcher
	peers      *peer.Client
	answerer   *peer.Answerer
	tallied    *tallied // nil unless [Config.Tally] is set

	stop sync.Once
}

// Prepare readies a process for serving mounts. Call it once, before the process opens or
// receives any file on network storage.
func Prepare() { device.StartNotifiers() }

// Start serves a mount, from where an earlier server left it if one did.
func Start(config Config) (*Mount, error) {
	m := newMount(config)
	h := m.handler
	// The journal is left alone unless we can serve: closing a restored mount's files closes them for good.
	err := m.connect()
	if err == nil {
		m.assemble()
		err = m.restore()
	}
	if err != nil {
		m.stopWaiting()
		m.release()
		return nil, err
	}
	if h.hidesRights() && h.policy.Shared() {
		h.origin.ReadGroupEntries()
	}
	if m.tallied != nil {
		await.AtMost(roundTripPatience, m.tallied.measureOrigin)
	}
	if config.TraceFile != "" && !h.counts.Inherited() {
		m.prefetcher.StartTrace(config.TraceFile, config.WriteTrace, config.Input)
	}
	h.device.Serve()
	go m.reclaim()
	go m.keepHouse()
	// No path's lookup asks for the root's attributes, and in an outage it would be too late.
	await.AtMost(rootPatience, func() {
		_ = h.metadata.Refresh(h.self, h.nodes.Root())
		if config.isLowerLayer() { // The same goes for the listing that lets a job create files.
			lowerLayer{h}.list(h.self, h.nodes.Root())
		}
	})
	return m, nil
}

func (m *Mount) connect() (err error) {
	h := m.handler
	var served device.FileSystem = h
	if h.config.isLowerLayer() {
		served = lowerLayer{h}
	} else if spec := h.config.Tally; spec != nil {
		m.tallied = &tallied{handler: h, tally: usage.New(*spec), began: time.Now()}
		h.afterChange = m.tallied.changed
		served = m.tallied
	}
	h.device, err = device.Open(h.config.Device, h.config.Requests, served, h.config.options(h.policy))
	if err != nil {
		return err
	}
	clone, held := m.takeHeld(CloneKey)
	if !held {
		clone = -1
	}
	if err := h.device.UseClone(clone); err != nil {
		h.log.Debug("cannot clone the FUSE connection", "cause", err)
	}
	return nil
}

// Unmounted is closed once the kernel has let go of the mount.
func (m *Mount) Unmounted() <-chan struct{} { return m.handler.device.Gone() }

// Settle waits, that long at most, for the files that have been closed to be done with, unless
// the origin is down. The kernel reports a last close only after it has returned.
func (m *Mount) Settle(limit time.Duration) { m.handler.saves.AwaitCloses(limit) }

// JobSignalled says that the job got a signal at that time, which may have cut saves short.
func (m *Mount) JobSignalled(at time.Time) { m.handler.saves.JobSignalled(at) }

// JobEnded says how the job ended at that time, which decides whether the files that its saves replaced stay.
func (m *Mount) JobEnded(at time.Time, succeeded bool) { m.handler.saves.JobEnded(at, succeeded) }

// PlanPrefetch fetches the metadata at and below paths, which are relative to the mount's root.
// warn is told of each path that fails, here and in the plan's Run, from any goroutine.
// The caller must cancel ctx when it has finished with the plan.
func (m *Mount) PlanPrefetch(ctx context.Context, paths []string, warn func(error)) *prefetch.Plan {
	if !m.handler.policy.CachesData() {
		paths = nil
	}
	return m.prefetcher.Plan(ctx, paths, warn)
}

// Pause stops serving, for another server to take over. Requests that are still unanswered
// after a short wait, such as waits for a lock, are left for it.
func (m *Mount) Pause() {
	h := m.handler
	h.device.Stop(briefly)
	m.settling.Finish(0)
	h.lock.Do(h.counts.Snapshot)
}

// End stops serving for good. If the kernel has let go, it publishes the saves whose RELEASE
// was lost on the way; any other pending save is discarded.
func (m *Mount) End() {
	h := m.handler
	defer m.prefetcher.EndTrace()()
	h.device.Stop(0)
	m.Settle(save.EndPatience)
	select {
	case <-m.Unmounted():
		h.saves.MountEnded(true)
	default:
		h.saves.MountEnded(false)
	}
	m.prefetcher.Stop()
	if h.origin.Down() == nil {
		m.settling.Finish(2 * origin.SettleWindow)
	} else {
		m.settling.Finish(0)
	}
	m.stopWaiting()
	h.lock.Do(func() {
		h.files.CloseAllLocked()
		h.metadata.CloseAllLocked()
		h.paths.CloseLocked()
	})
	m.release()
}

// stopWaiting gives those who are waiting for the origin their answer.
func (m *Mount) stopWaiting() {
	h := m.handler
	m.stop.Do(func() { close(h.stopping) })
	h.origin.Close()
	if h.device != nil {
		h.device.Stop(briefly)
	}
}

func (m *Mount) release() {
	h := m.handler
	h.lock.Do(m.records.Close)
	for _, fd := range h.config.Held {
		_ = unix.Close(fd)
	}
	if h.device != nil {
		h.device.Close()
	}
	h.config.Cache.Leave()
	if h.config.Scratch != nil {
		h.config.Scratch.Close()
	}
}
