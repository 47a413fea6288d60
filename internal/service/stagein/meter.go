package stagein

import "sync/atomic"

// meter is the work's [Progress], which another goroutine reads.
type meter struct{ files, totalFiles, bytes, totalBytes atomic.Int64 }

func (m *meter) set(p Progress) {
	m.files.Store(p.Files)
	m.totalFiles.Store(p.TotalFiles)
	m.bytes.Store(p.Bytes)
	m.totalBytes.Store(p.TotalBytes)
}

func (m *meter) read() Progress {
	return Progress{Files: m.files.Load(), TotalFiles: m.totalFiles.Load(), Bytes: m.bytes.Load(), TotalBytes: m.totalBytes.Load()}
}
