// Package trace records what a job looks up and reads while it starts, so that its next start, on
// any node, can fetch the same in parallel. A trace is only a hint: one that is stale, damaged or
// unwritable costs speed, and nothing else.
package trace

import (
	"sync"
	"sync/atomic"
)

// MaxEntries is the most that a trace holds.
const MaxEntries = 50_000

// Kind is what a job did with a path.
type Kind uint8

// The kinds of event. A trace file has their values.
const (
	Lookup Kind = iota + 1
	List
	Read
)

// Event is one thing that a job did. The path is relative to the mount's root, which is ".".
type Event struct {
	Kind  Kind
	Path  string
	Chunk int64 // for Read
}

// Entry is an event in a trace.
type Entry struct {
	Event
	Bytes int64 // the length of the chunk, for Read
}

// Recorder collects the events of one start. It is safe for concurrent use.
type Recorder struct {
	stopped atomic.Bool

	mu      sync.Mutex
	entries []Entry
	seen    map[Event]struct{}
}

// NewRecorder starts recording.
func NewRecorder() *Recorder { return &Recorder{seen: map[Event]struct{}{}} }

// Recording reports whether events are still of interest. r may be nil.
func (r *Recorder) Recording() bool { return r != nil && !r.stopped.Load() }

// Add records an entry, and reports whether its event is new.
func (r *Recorder) Add(entry Entry) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, seen := r.seen[entry.Event]; seen || r.stopped.Load() {
		return false
	}
	if len(r.entries) < MaxEntries {
		r.seen[entry.Event] = struct{}{}
		r.entries = append(r.entries, entry)
	}
	return true
}

// Pause ignores all further events.
func (r *Recorder) Pause() { r.stopped.Store(true) }

// Stop ends the recording and returns it. The lookup of a file that was then read is left out,
// since opening the file looks it up too.
func (r *Recorder) Stop() (entries []Entry) {
	r.Pause()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range r.entries {
		_, read := r.seen[Event{Kind: Read, Path: entry.Path}]
		if entry.Kind != Lookup || !read {
			entries = append(entries, entry)
		}
	}
	r.entries = nil
	r.seen = nil
	return entries
}

// WorthWriting reports whether a recording should replace an older trace: it is not trivial, and
// more than a tenth of it is new. So a job that fails early does not spoil the trace.
func WorthWriting(recorded, old []Entry) bool {
	const fewest = 16
	known := make(map[Event]bool, len(old))
	for _, entry := range old {
		known[entry.Event] = true
	}
	fresh := 0
	for _, entry := range recorded {
		if !known[entry.Event] {
			fresh++
		}
	}
	return len(recorded) >= fewest && 10*fresh > len(recorded)
}
