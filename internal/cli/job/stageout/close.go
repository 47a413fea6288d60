package stageout

import (
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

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
