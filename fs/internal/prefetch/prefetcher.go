package prefetch

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/trace"
	"stagefs/internal/origin"
	"stagefs/internal/sys/await"
)

// Options describe the mount that a [Prefetcher] works for.
type Options struct {
	Tree  Tree
	Cache Cache
	Root  string // the absolute path of the origin
	TTL   func(path string) time.Duration
	User  *origin.Identity // whom plans and replays act as; nil for the server's own user
	Log   *slog.Logger
}

// Prefetcher works ahead of one mount's programs. The methods that report what programs do only
// take note, so they may be called inside the mount's lock.
type Prefetcher struct {
	options     Options
	executor    *executor
	queue       *queue
	directories *directories
	walk        *walk
	planSlots   planSlots

	running context.Context
	stop    context.CancelFunc

	// These are nil without a trace.
	recorder     *trace.Recorder
	replay       *replay
	endStart     context.CancelFunc
	traceWritten chan struct{}
}

// Use is a program's use of a path.
type Use struct {
	Path    string
	As      *origin.Identity
	DirSize int64 // of the directory that holds it
	Missed  bool  // the program had to wait for the origin
}

// New works until [Prefetcher.Stop].
func New(options Options) *Prefetcher {
	e := &executor{
		tree: options.Tree, cache: options.Cache, root: options.Root,
		ttl: options.TTL, kept: map[string]func() (File, error){},
	}
	p := &Prefetcher{
		options: options, executor: e, queue: &queue{execute: e.execute},
		directories: newDirectories(options.TTL), walk: &walk{}, planSlots: newPlanSlots(),
	}
	p.running, p.stop = context.WithCancel(context.Background())
	p.queue.add(p.running, p.directories)
	if p.keepsMetadata(".") {
		p.queue.add(p.running, p.walk)
	}
	return p
}

// Stop starts no more work ahead of programs. A plan goes on until its own context ends.
func (p *Prefetcher) Stop() { p.stop() }

// Forget drops what was learnt of every directory, and the work that was to follow.
func (p *Prefetcher) Forget() {
	p.directories.forget()
	p.walk.forget()
}

func (p *Prefetcher) keepsMetadata(path string) bool { return p.options.TTL(path) > 0 }

// LookedUp notes a lookup, and whether it found the name.
func (p *Prefetcher) LookedUp(use Use, found bool) {
	if !p.keepsMetadata(use.Path) {
		return
	}
	p.record(trace.Event{Kind: trace.Lookup, Path: use.Path}, 0)
	p.walk.lookedUp(use.Path)
	p.directories.lookedUp(use, found)
	p.queue.wake()
}

// Listed notes that a program has listed a directory. It takes time in proportion to the listing,
// so it is better called outside the mount's lock.
func (p *Prefetcher) Listed(path string, as *origin.Identity, listing *inode.Listing) {
	p.record(trace.Event{Kind: trace.List, Path: path}, 0)
	subdirs, count := subdirsOf(path, listing)
	p.directories.listed(path, as, subdirs)
	p.walk.listed(path, as, listing, subdirs, count)
	p.queue.wake()
}

// Opened notes a program's open of a file of that size, which also stands for a read of its first chunk.
func (p *Prefetcher) Opened(use Use, size int64) {
	p.recordChunk(use.Path, size, 0)
	if size <= smallFile && p.directories.opened(use, size, p.walk.wasEverNoticed()) {
		p.queue.wake()
	}
}

// WantsRead reports whether a read is of interest. If not, the mount can spare itself finding the path.
func (p *Prefetcher) WantsRead(off, length int64) bool {
	return off+length > cache.ChunkSize && p.recorder.Recording()
}

// Read notes a read of a cached file of that size.
func (p *Prefetcher) Read(path string, size, off, length int64) {
	end := min(size, off+length)
	for chunk := off / cache.ChunkSize; chunk*cache.ChunkSize < end; chunk++ {
		p.recordChunk(path, size, chunk)
	}
}

func (p *Prefetcher) recordChunk(path string, size, chunk int64) {
	bytes := min(size-chunk*cache.ChunkSize, cache.ChunkSize)
	p.record(trace.Event{Kind: trace.Read, Path: path, Chunk: chunk}, bytes)
}

func (p *Prefetcher) record(event trace.Event, bytes int64) {
	isNew := p.recorder.Recording() && p.recorder.Add(trace.Entry{Event: event, Bytes: bytes})
	if isNew && p.replay.used(event) {
		p.queue.wake()
	}
}

// StartTrace replays the job's last start from a file. With write, it replaces the file with this
// start if that differs enough, but for the files that have a name in input. Call it before the first request.
func (p *Prefetcher) StartTrace(file string, write bool, input []string) {
	p.recorder = trace.NewRecorder()
	p.replay = newReplay(p.options.User, p.keepsMetadata)
	p.traceWritten = make(chan struct{})
	var starting context.Context
	starting, p.endStart = context.WithTimeout(p.running, startDuration)
	context.AfterFunc(starting, p.recorder.Pause)
	go func() {
		defer close(p.traceWritten)
		old, err := trace.Load(file)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			p.options.Log.Debug("cannot read the trace", "file", file, "cause", err)
		}
		go p.runReplay(starting, old)
		<-starting.Done()
		recorded := p.recorder.Stop()
		if write {
			p.writeTrace(file, trace.WithoutInput(recorded, input), old)
		}
	}()
}

func (p *Prefetcher) runReplay(ctx context.Context, entries []trace.Entry) {
	p.replay.load(entries)
	<-p.queue.add(ctx, p.replay)
	p.replay.load(nil)
	p.executor.closeKept()
}

func (p *Prefetcher) writeTrace(file string, recorded, old []trace.Entry) {
	switch {
	case trace.WorthWriting(recorded, old):
		if err := trace.Save(file, recorded); err != nil {
			p.options.Log.Info("cannot write the trace, so the next start will be no quicker; see --trace-dir", "cause", err)
		}
	case len(old) > 0:
		trace.Touch(file)
	}
}

// EndTrace is for a job that ends while it is starting. The caller calls wait when it has nothing else to do.
func (p *Prefetcher) EndTrace() (wait func()) {
	if p.recorder == nil {
		return func() {}
	}
	p.endStart()
	deadline := time.Now().Add(traceWriteLimit)
	return func() { await.Closed(time.Until(deadline), p.traceWritten) }
}
