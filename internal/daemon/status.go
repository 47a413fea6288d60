package daemon

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"stagefs/internal/await"
	"stagefs/internal/control"
)

// status describes the daemon with all its mounts, or with only that one.
func (d *daemon) status(only *mount) *control.Status {
	await.AtMost(2*time.Second, func() { <-d.cache.Ready() })
	stats := d.cache.Stats()
	open, _ := os.ReadDir("/proc/self/fd")
	status := &control.Status{
		Daemon: control.DaemonStatus{PID: os.Getpid(), Version: d.version, Goroutines: runtime.NumGoroutine(), Descriptors: len(open)},
		Cache: control.CacheStatus{
			Dir: d.spec.Dir, LimitBytes: stats.Limit, UsedBytes: stats.Used, ReservedBytes: stats.Reserved,
			ScratchBytes: stats.Scratch, Files: stats.Files, Fills: stats.Fills, Evictions: stats.Evictions,
		},
		Mounts: []control.MountStatus{},
	}
	if stats.Fault != nil {
		status.Cache.Fault = stats.Fault.Error()
	}
	d.mu.Lock()
	mounts := slices.Clone(d.mounts)
	d.mu.Unlock()
	for _, m := range mounts {
		if only == nil || m == only {
			status.Mounts = append(status.Mounts, m.status())
		}
	}
	return status
}

func (m *mount) statusFor(guest bool, paths []control.Path) *control.Status {
	var only *mount
	if guest {
		only = m
	}
	status := m.daemon.status(only)
	if len(paths) == 0 {
		return status
	}
	status.Path = &control.PathStatus{Path: control.Path(filepath.Join(string(m.spec.Point), string(paths[0])))}
	for found := range m.fs.Copies(string(paths[0])) {
		status.Path.CachedFiles++
		if status.Path.CachedBytes += found.Bytes; found.Pinned {
			status.Path.PinnedBytes += found.Bytes
		}
	}
	return status
}

func (m *mount) status() control.MountStatus {
	s := m.fs.Stats()
	status := control.MountStatus{
		Point: m.spec.Point, Origin: m.spec.Origin, OriginState: control.OriginUp, ReadOnly: m.spec.ReadOnly,
		Passthrough: s.Passthrough, OpenFiles: s.OpenFiles, Opens: s.Opens, HitBytes: s.HitBytes, MissBytes: s.MissBytes,
		BypassBytes: s.BypassBytes, FetchedBytes: s.FetchedBytes, WrittenBytes: s.WrittenBytes,
		Changes: s.Changes, Rechecks: s.Rechecks, EscapingLinks: s.EscapingLinks, Outages: s.Outages, Takeovers: s.Takeovers,
		SavesDiscarded: s.SavesDiscarded, SaveErrors: s.SaveErrors,
	}
	if s.OriginDown != nil {
		status.OriginState, status.OriginError = control.OriginDown, s.OriginDown.Error()
	}
	if m.scratch != nil {
		status.Scratch = &control.ScratchStatus{
			LimitBytes: m.scratch.Size(), UsedBytes: s.ScratchUsed, PeakBytes: s.ScratchPeak, Refusals: s.ScratchRefusals,
		}
	}
	return status
}
