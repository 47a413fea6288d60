package server

import (
	"os"
	"path/filepath"

	"stagefs/internal/service/control"
)

// cacheStatus describes the cache with all its mounts or only this one, and any path in this one.
func (m *mount) cacheStatus(only bool, paths []control.Path) *control.Status {
	var status control.Status
	var err error
	if only {
		status, _, err = m.host.cache.Address.AskDaemon(true)
	} else {
		status, err = m.host.cache.Address.Collect()
	}
	if only || len(status.Mounts) == 0 {
		status.Mounts = []control.MountStatus{m.status()}
	}
	if err != nil {
		status.LackDaemon(m.host.cache.Dir, err)
	} else if len(paths) > 0 { // Only the daemon knows what is cached.
		status.Path = m.pathStatus(string(paths[0]))
	}
	return &status
}

func (m *mount) pathStatus(path string) *control.PathStatus {
	status := &control.PathStatus{Path: control.Path(filepath.Join(string(m.spec.Point), path))}
	for found := range m.fs.Copies(path) {
		status.AddFile(found.Bytes, found.Pinned)
	}
	return status
}

func (m *mount) report() control.Report {
	return control.Report{ID: m.spec.ID, Made: m.spec.Made, Mount: m.status()}
}

func (m *mount) status() control.MountStatus {
	status := m.fs.Status()
	status.Point = m.spec.Point
	status.Job = m.spec.Job
	status.KeeperPID = int(m.keeper.Peer.Pid)
	status.ServerPID = os.Getpid()
	m.addShareStatus(&status)
	if m.soft != nil {
		status.Scratch.PeakBytes = m.soft.peak.Load()
	}
	return status
}
