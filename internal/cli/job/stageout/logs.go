package stageout

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// A checkpoint that is being written only grows, just like a log, but must not show under its name.
// The kernel does not say which is which, so we go by the name, by the content and by the speed.

var logName = regexp.MustCompile(`(^|[^a-z])(logs?|stdout|stderr|tfevents)([^a-z]|$)|\.(out|err|csv|tsv|jsonl)$`)

func hasLogName(path string) bool {
	return logName.MatchString(strings.ToLower(filepath.Base(path))) && !isJournal(path)
}

// slowGrowth is in bytes a second. Any program saves faster than that to a local disk.
const slowGrowth = 4 << 20

func (w *watch) looksLikeLog(path string, s *sighting, earlier delivery) bool {
	if !s.isRegular() || s.notLog || s.size == 0 {
		return false
	}
	var is bool
	age := w.taken.sub(s.first)
	switch {
	case !s.isOpen(): // It may be opened for each line.
		hasGrown := s.growths > 1 || earlier.local.identity == s.identity && s.size > earlier.local.size
		is = hasGrown && hasLogName(path)
	case w.taken.sub(s.openSince) >= logEvery:
		growsSlowly := age > slowGrowthTime && s.growths > 1 && w.taken.sub(s.mtime) < idleLimit &&
			float64(s.size-s.firstSize) < slowGrowth*age.Seconds()
		is = hasLogName(path) || growsSlowly || endsWithLine(filepath.Join(w.root, path), s.size)
	}
	return is && w.mayLeaveOpen(path)
}

func (w *watch) mayLeaveOpen(path string) bool {
	return !w.atomic.Match(filepath.Base(path)) && !isJournal(path)
}

// endsWithLine reports whether a file's last bytes are text, and end a line.
func endsWithLine(path string, size int64) bool {
	file, err := os.OpenFile(path, readFlags, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	tail := make([]byte, min(size, smallFile))
	_, err = file.ReadAt(tail, size-int64(len(tail)))
	return err == nil && bytes.HasSuffix(tail, []byte("\n")) && !bytes.Contains(tail, []byte{0})
}

func (w *watch) hasLogs() bool {
	for _, s := range w.sightings {
		if s.isLog {
			return true
		}
	}
	return false
}

// newLogs lists the logs that have more than the destination, or have been closed since.
func (w *watch) newLogs() (paths []string) {
	for path, s := range w.sightings {
		if s.isLog && s.refusal == nil && (!s.sent || !s.isOpen()) {
			paths = append(paths, path)
		}
	}
	return paths
}
