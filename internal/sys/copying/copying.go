// Package copying counts how far a copy of many files has got.
package copying

import "sync/atomic"

// Progress is how far a copy has got. TotalFiles is zero if that is not known, as for an archive.
type Progress struct{ Files, TotalFiles, Bytes, TotalBytes int64 }

// Counter is a [Progress] that some goroutines add to while others read it. The zero value is ready.
type Counter struct{ files, totalFiles, bytes, totalBytes atomic.Int64 }

// Set starts the count anew from p.
func (c *Counter) Set(p Progress) {
	c.files.Store(p.Files)
	c.totalFiles.Store(p.TotalFiles)
	c.bytes.Store(p.Bytes)
	c.totalBytes.Store(p.TotalBytes)
}

// AddFile counts a file as done.
func (c *Counter) AddFile() { c.files.Add(1) }

// AddBytes counts that many bytes as done.
func (c *Counter) AddBytes(n int64) { c.bytes.Add(n) }

// Progress is the count so far.
func (c *Counter) Progress() Progress {
	return Progress{Files: c.files.Load(), TotalFiles: c.totalFiles.Load(), Bytes: c.bytes.Load(), TotalBytes: c.totalBytes.Load()}
}
