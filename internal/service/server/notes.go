package server

import (
	"log/slog"
	"os"
	"sync"
	"time"

	"stagefs/internal/service/cachedir"
	"stagefs/internal/sys/await"
)

// notes keeps the notes of a mount's saves on the cache disk. One goroutine writes them in
// batches. If the disk hangs, callers wait for it once, and later notes wait in memory.
type notes struct {
	dir *os.File
	log *slog.Logger

	mu      sync.Mutex
	noted   map[string]bool // the keys that the writer may have put on the disk
	writing *batch          // nil while the writer is idle
	next    *batch
}

type batch struct {
	changes map[string]*cachedir.Note // nil removes the note
	began   time.Time
	done    chan struct{}
}

func newNotes(dir *os.File, log *slog.Logger) *notes {
	return &notes{dir: dir, log: log, noted: map[string]bool{}}
}

// set writes the note under a key, or removes it.
func (n *notes) set(key string, value *cachedir.Note) {
	n.mu.Lock()
	if n.next == nil {
		n.next = &batch{changes: map[string]*cachedir.Note{}, done: make(chan struct{})}
	}
	neverWritten := n.next.changes[key] != nil && !n.noted[key]
	if value == nil && neverWritten { // Otherwise every save would add to the batch while the disk hangs.
		delete(n.next.changes, key)
	} else {
		n.next.changes[key] = value
	}
	if n.writing == nil {
		go n.write(n.takeNextLocked())
	}
	n.mu.Unlock()
	n.flush()
}

// flush waits until what has been set is on the disk, unless the disk is too slow.
func (n *notes) flush() {
	n.mu.Lock()
	last := n.next
	if last == nil {
		last = n.writing
	}
	if last == nil {
		n.mu.Unlock()
		return
	}
	deadline := n.writing.began.Add(diskPatience)
	n.mu.Unlock()
	await.Closed(time.Until(deadline), last.done)
}

func (n *notes) takeNextLocked() *batch {
	n.writing = n.next
	n.next = nil
	if n.writing == nil {
		return nil
	}
	n.writing.began = time.Now()
	for key, value := range n.writing.changes {
		if value == nil {
			delete(n.noted, key)
		} else {
			n.noted[key] = true
		}
	}
	return n.writing
}

func (n *notes) write(b *batch) {
	for b != nil {
		for key, value := range b.changes {
			n.writeOne(key, value)
		}
		close(b.done)
		n.mu.Lock()
		b = n.takeNextLocked()
		n.mu.Unlock()
	}
}

func (n *notes) writeOne(key string, value *cachedir.Note) {
	if value == nil {
		cachedir.ForgetSave(n.dir, key)
		return
	}
	if err := cachedir.NoteSave(n.dir, key, *value); err != nil {
		n.log.Debug("cannot note a save; after a crash its temporary file would stay for a day", "cause", err)
	}
}
