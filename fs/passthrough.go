package fs

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// startReading prepares for a new handle's reads. The first handle decides on passthrough,
// because the kernel refuses an inode that is open both ways.
func (m *Mount) startReading(n *node) {
	m.counts.opens.Add(1)
	f, content := n.file, m.contentOf(n)
	if _, wanted := m.retired[n.attr.Ino]; content == nil || !m.passthrough || f.handles > 1 || wanted {
		return
	}
	content.Whole(func(fd int) bool {
		var err error
		if f.backing, err = m.device.OpenBacking(fd); err != nil {
			m.config.Log.Info("passthrough is off, so cached files are read through the daemon", "cause", err)
			m.passthrough = false
		}
		f.backingFile = inodeOf(fd)
		return err == nil
	})
}

// mayJoin reports whether a node's passthrough copy, if it has one, is still this version's, and sound.
func (m *Mount) mayJoin(n *node) bool {
	if n.file == nil || n.file.backing == 0 {
		return true
	}
	content := m.contentOf(n)
	return content != nil && content.Whole(func(fd int) bool { return inodeOf(fd) == n.file.backingFile })
}

func inodeOf(fd int) uint64 {
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st)
	return st.Ino
}

// leavePassthrough gets a writer a node of its own, since passthrough handles read a snapshot.
func (m *Mount) leavePassthrough(n *node) error {
	if n.file == nil || n.file.backing == 0 {
		return nil
	}
	m.retired[n.attr.Ino] = m.now()
	m.retire(n)
	return syscall.ESTALE
}
