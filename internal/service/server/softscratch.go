package server

import (
	"io/fs"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"stagefs/cache"
	"stagefs/internal/sys/await"
)

// measureShare keeps the measuring of a large tree to a twentieth of one core.
const measureShare = 20

// softScratch measures a directory that the job writes to directly, and tells the ledger how much
// of the promised room is still unused. The kernel has no event for a tree's size, so it looks.
type softScratch struct {
	path    string
	promise *cache.Scratch
	peak    atomic.Int64
}

func (s *softScratch) watch(ended <-chan struct{}) {
	for {
		began := time.Now()
		s.measure()
		select {
		case <-ended:
			return
		case <-time.After(max(measureEvery, measureShare*time.Since(began))):
		}
	}
}

// finish takes a last look, so that a job shorter than the pause between looks has a peak too.
func (s *softScratch) finish() { await.AtMost(diskPatience, s.measure) }

func (s *softScratch) measure() {
	bytes, files := diskUsage(s.path)
	s.promise.SetUsage(bytes, files)
	s.raisePeak(bytes)
}

// raisePeak may be called by watch and finish at once.
func (s *softScratch) raisePeak(bytes int64) {
	for {
		peak := s.peak.Load()
		if bytes <= peak || s.peak.CompareAndSwap(peak, bytes) {
			return
		}
	}
}

// diskUsage adds up what is under root, on root's own file system. Hard links count once.
func diskUsage(root string) (bytes, files int64) {
	var device uint64
	linked := map[uint64]bool{}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		stat := statOf(entry, err)
		switch {
		case stat == nil:
		case path == root:
			device = stat.Dev
		case stat.Dev != device && entry.IsDir():
			return filepath.SkipDir
		case !linked[stat.Ino]:
			bytes += stat.Blocks * 512
			files++
			if stat.Nlink > 1 && !entry.IsDir() {
				linked[stat.Ino] = true
			}
		}
		return nil
	})
	return bytes, files
}

// statOf is nil for an entry that has gone or cannot be read.
func statOf(entry fs.DirEntry, err error) *syscall.Stat_t {
	if err != nil {
		return nil
	}
	info, err := entry.Info()
	if err != nil {
		return nil
	}
	stat, _ := info.Sys().(*syscall.Stat_t)
	return stat
}
