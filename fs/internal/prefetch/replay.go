package prefetch

import (
	"sync"

	"stagefs/cache"
	"stagefs/fs/internal/trace"
	"stagefs/internal/origin"
)

// A replay may be replayCredit bytes ahead of the job, and twice as many more as the job has used of
// the trace. So it soon stops if the job does something else this time.
const replayCredit = 32 << 20

// replay is the source that asks for what an earlier start of the job did, in the same order.
type replay struct {
	caller       origin.Caller
	withMetadata func(path string) bool

	mu      sync.Mutex
	entries []trace.Entry         // those that have not been asked for yet
	unused  map[trace.Event]int64 // the cost of each event that the job has not got to
	credit  int64
}

func newReplay(as *origin.Identity, withMetadata func(path string) bool) *replay {
	return &replay{caller: backgroundCaller(as), withMetadata: withMetadata, credit: replayCredit}
}

// load replaces what is to be replayed.
func (r *replay) load(entries []trace.Entry) {
	unused := make(map[trace.Event]int64, len(entries))
	for _, entry := range entries {
		unused[entry.Event] = entry.Bytes + callCost
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = entries
	r.unused = unused
}

// used notes something that the job has done for the first time, and reports whether the trace has it.
func (r *replay) used(event trace.Event) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	cost, expected := r.unused[event]
	delete(r.unused, event)
	r.credit += 2 * cost
	return expected
}

func (r *replay) next() (hint, supply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; len(r.entries) > 0; r.entries = r.entries[1:] {
		entry := r.entries[0]
		cost, isAhead := r.unused[entry.Event]
		worthFetching := r.withMetadata(entry.Path) || entry.Kind == trace.Read
		if !isAhead || !worthFetching {
			continue
		}
		if r.credit <= 0 {
			return hint{}, waiting
		}
		r.credit -= cost
		r.entries = r.entries[1:]
		return r.hintFor(entry), ready
	}
	return hint{}, exhausted
}

func (r *replay) hintFor(entry trace.Entry) hint {
	h := hint{path: entry.Path, caller: r.caller}
	switch entry.Kind {
	case trace.Lookup:
		h.action = stat
	case trace.List:
		h.action = list
	case trace.Read:
		h.action = fill
		h.copy = cache.Fill{Reason: cache.Expected, Chunk: entry.Chunk}
		isWholeFile := entry.Chunk == 0 && entry.Bytes < cache.ChunkSize
		h.keepOpen = !isWholeFile
	}
	return h
}
