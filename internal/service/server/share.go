package server

import (
	"stagefs/fs"
	"stagefs/internal/service/control"
	"stagefs/internal/service/share"
)

// joinPeers returns a mount's peers, or nil. All mounts of a server belong to one job, and so to one
// member.
func (m *mount) joinPeers() fs.Peers {
	h := m.host
	if m.spec.Share == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.member == nil {
		log, _ := h.logs.Open(string(m.spec.LogFile), m.spec.LogLevel) // It stays open as long as the process.
		h.member = share.New(*m.spec.Share, log)
	}
	m.shared = h.member.Origin(string(m.spec.Origin), string(m.spec.Share.Only))
	return m.shared
}

// addShareStatus also takes what came from peers out of what was fetched from the origin.
func (m *mount) addShareStatus(status *control.MountStatus) {
	if m.shared == nil {
		return
	}
	stats := m.fs.PeerStats()
	status.Share = m.shared.Status(stats)
	status.FetchedBytes = max(0, status.FetchedBytes-stats.Fetched)
}
