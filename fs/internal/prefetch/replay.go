package prefetch

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"stagefs/cache"
	"stagefs/fs/internal/trace"
	"stagefs/internal/origin"
)

const (
	// A replay may be that many bytes ahead of the job, and twice as many more as the job has used of
	// the trace. So it soon stops if the job does something else this time.
	replayCredit = 32 << 20
	// maxOpenFiles is how many large files a replay keeps open, for their further chunks.
	maxOpenFiles = 128
)

// Replay does ahead of a job what an earlier start of it did, in the same order but in parallel.
type Replay struct {
	tree     Tree
	cache    *cache.Cache
	caller   origin.Caller
	metadata bool // it is worth fetching, because the TTL is above zero

	mu       sync.Mutex
	unused   map[trace.Event]int64 // the cost of each event that the job has not got to
	credit   int64
	progress chan struct{} // has a token after the credit has risen
	open     map[string]func() (File, error)
}

// NewReplay prepares to replay as that user.
func NewReplay(tree Tree, c *cache.Cache, as *origin.Identity, ttl time.Duration) *Replay {
	return &Replay{
		tree: tree, cache: c, caller: backgroundCaller(as), metadata: ttl > 0,
		credit: replayCredit, progress: make(chan struct{}, 1), open: map[string]func() (File, error){},
	}
}

// Used notes something that the job has done for the first time. It may be called inside a step.
func (r *Replay) Used(event trace.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	cost, expected := r.unused[event]
	if !expected {
		return
	}
	delete(r.unused, event)
	r.credit += 2 * cost
	select {
	case r.progress <- struct{}{}:
	default:
	}
}

// Run replays entries until they run out or ctx ends.
func (r *Replay) Run(ctx context.Context, entries []trace.Entry) {
	unused := make(map[trace.Event]int64, len(entries))
	for _, entry := range entries {
		unused[entry.Event] = entry.Bytes + callCost
	}
	r.mu.Lock()
	r.unused = unused
	r.mu.Unlock()

	var group errgroup.Group
	group.SetLimit(workers)
	for _, entry := range entries {
		if (r.metadata || entry.Kind == trace.Read) && r.pay(ctx, entry.Event) {
			group.Go(func() error {
				r.replay(entry)
				return nil
			})
		}
	}
	_ = group.Wait()
	r.finish()
}

// pay waits for the credit for an event. It reports false if the job has got there first.
func (r *Replay) pay(ctx context.Context, event trace.Event) bool {
	for ctx.Err() == nil {
		r.mu.Lock()
		cost, wanted := r.unused[event]
		paid := wanted && r.credit > 0
		if paid {
			r.credit -= cost
		}
		r.mu.Unlock()
		if paid || !wanted {
			return paid
		}
		select {
		case <-r.progress:
		case <-ctx.Done():
		}
	}
	return false
}

func (r *Replay) replay(entry trace.Entry) {
	switch entry.Kind {
	case trace.Lookup:
		_, _ = r.tree.Stat(r.caller, entry.Path)
	case trace.List:
		_, _ = r.tree.List(r.caller, entry.Path)
	case trace.Read:
		r.read(entry)
	}
}

func (r *Replay) read(entry trace.Entry) {
	need := r.tree.Check(r.caller, entry.Path)
	r.cache.Prepare(r.tree.Absolute(entry.Path), entry.Chunk)
	if need == Revalidation && r.tree.Revalidate(r.caller, entry.Path) {
		return
	}
	isWholeFile := entry.Chunk == 0 && entry.Bytes < cache.ChunkSize
	if need == Nothing || need == Taken && isWholeFile {
		return
	}
	open, kept := r.opener(entry.Path, isWholeFile)
	file, err := open()
	if err != nil {
		return
	}
	if !kept {
		defer file.Close()
	}
	off := entry.Chunk * cache.ChunkSize
	if file.Source == nil || file.MayBeOnTape || off >= file.Version.Size || r.cache.Has(file.Path, file.Version) {
		return
	}
	reader := r.cache.Open(file.Path, file.Version, file.Source)
	defer reader.Close()
	_, _ = reader.FillChunk(off)
}

// opener returns a way to open a file, and whether the replay keeps the file until it has finished.
func (r *Replay) opener(path string, isWholeFile bool) (open func() (File, error), kept bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open[path] == nil && (isWholeFile || len(r.open) == maxOpenFiles) {
		return func() (File, error) { return r.tree.Open(r.caller, path) }, false
	}
	if r.open[path] == nil {
		r.open[path] = sync.OnceValues(func() (File, error) {
			file, err := r.tree.Open(r.caller, path)
			if err == nil {
				file.Share()
			}
			return file, err
		})
	}
	return r.open[path], true
}

func (r *Replay) finish() {
	r.mu.Lock()
	opened := r.open
	r.open = nil
	r.unused = nil
	r.mu.Unlock()
	for _, open := range opened {
		if file, err := open(); err == nil {
			file.Close()
		}
	}
}
