package cache

import (
	"os"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/index"
	"stagefs/cache/internal/store"
)

// age makes the index of a closed cache say that a path's source was last read that many days ago.
func age(t *testing.T, dir, path string, days int) {
	top, err := os.Open(dir)
	must(t, err)
	defer top.Close()
	x, err := index.Open(int(top.Fd()))
	must(t, err)
	defer x.Close()
	var updates []index.Update
	_, err = x.Read(func(id uint64, value []byte) {
		if record, err := store.Decode(id, value); err == nil && record.Path == path {
			record.SourceRead = store.DayOf(time.Now().AddDate(0, 0, -days))
			updates = append(updates, index.Update{ID: id, Value: record.Encode()})
		}
	})
	must(t, err)
	must(t, x.Write(updates, true))
}

func TestASourceThatWasNotReadForAWeekIsTouchedOnceWhenItsCopyIsUsed(t *testing.T) {
	dir, source := t.TempDir(), newSource(1, 100)
	days := map[string]int{"/o/recent": 5, "/o/unused": 30, "/o/old": 8}
	c := openCache(dir, 64<<20)
	for path := range days {
		readAll(t, c, path, source)
	}
	c.Close()
	for path, ago := range days {
		age(t, dir, path, ago)
	}

	for _, job := range []struct {
		failure error
		touches int64
	}{{unix.EIO, 1}, {nil, 1}, {nil, 0}} {
		c := openCache(dir, 64<<20)
		var touches atomic.Int64
		c.KeepSourcesInUse(func(path string, version Version) error {
			if path != "/o/old" || version != source.version() {
				t.Errorf("%s was touched as %+v", path, version)
			}
			touches.Add(1)
			return job.failure
		})
		for range 3 {
			for _, path := range []string{"/o/recent", "/o/old"} {
				c.Load(path)
				c.Open(path, source.version(), source).Close()
			}
			c.link.Sync()
			eventually(t, "the touches end", func() bool {
				c.view.mu.Lock()
				defer c.view.mu.Unlock()
				return c.view.toucher.workers == 0
			})
		}
		c.Close()
		if got := touches.Load(); got != job.touches {
			t.Errorf("a job whose touches give %v made %d, want %d", job.failure, got, job.touches)
		}
	}
}
