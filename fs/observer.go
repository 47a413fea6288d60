package fs

import (
	"context"
	"errors"
	"os"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/prefetch"
	"stagefs/fs/internal/trace"
)

// traceWriteLimit is how long the end of a job waits for its trace to be written.
const traceWriteLimit = time.Second

// observer tells the prefetch and the trace what programs do. It never waits.
type observer struct {
	*core
	ahead    *prefetch.Ahead
	recorder *trace.Recorder // nil without a trace file
	replay   *prefetch.Replay

	stopReplay context.CancelFunc
	traceDone  chan struct{}
}

func (o *observer) useLocked(c caller, at dentry, missed bool) (use prefetch.Use, ok bool) {
	path, ok := at.Path("")
	if !ok || !o.policy.CachesData() {
		return use, false
	}
	return prefetch.Use{Path: path, As: c.As, DirSize: at.Parent.Attr().Size, Missed: missed}, true
}

// lookedUpLocked is for a lookup that has found a node, or with nil none.
func (o *observer) lookedUpLocked(c caller, at dentry, n *node, missed bool) {
	if o.config.TTL == 0 {
		return
	}
	use, ok := o.useLocked(c, at, missed)
	if !ok {
		return
	}
	var kind uint32
	if n != nil {
		kind = n.Attr().Kind()
	}
	o.record(trace.Event{Kind: trace.Lookup, Path: use.Path}, 0)
	o.ahead.LookedUp(use, kind)
}

// listed is for a program's listing of a directory.
func (o *observer) listed(c caller, dir *node, listing *inode.Listing) {
	var path string
	var ok bool
	o.lock.Do(func() { path, ok = o.paths.ofLocked(dir) })
	if ok && o.policy.CachesData() {
		o.record(trace.Event{Kind: trace.List, Path: path}, 0)
		o.ahead.Listed(path, c.As, listing)
	}
}

// openedLocked is for a reader's open, which may have had to ask the origin.
func (o *observer) openedLocked(c caller, n *node, askedOrigin bool) {
	content, size := n.Open.content, n.Attr().Size
	if content == nil && size > 0 {
		return
	}
	// At a TTL of zero every open asks the origin, and no prefetch can change that.
	missed := askedOrigin && o.config.TTL > 0 || content != nil && !content.Complete()
	use, ok := o.useLocked(c, n.Dentry(), missed)
	if !ok {
		return
	}
	o.record(trace.Event{Kind: trace.Read, Path: use.Path}, min(size, cache.ChunkSize))
	if size <= prefetch.SmallFile {
		o.ahead.Opened(use, size)
	}
}

// readLocked is for a read of a cached file. Its open has stood for the first chunk.
func (o *observer) readLocked(n *node, off, length int64) {
	size := n.Attr().Size
	if !o.recorder.Recording() || off+length <= cache.ChunkSize {
		return
	}
	path, ok := n.Dentry().Path("")
	for chunk := off / cache.ChunkSize; ok && chunk*cache.ChunkSize < min(size, off+length); chunk++ {
		o.record(trace.Event{Kind: trace.Read, Path: path, Chunk: chunk}, min(size-chunk*cache.ChunkSize, cache.ChunkSize))
	}
}

func (o *observer) record(event trace.Event, bytes int64) {
	if o.recorder.Recording() && o.recorder.Add(trace.Entry{Event: event, Bytes: bytes}) {
		o.replay.Used(event)
	}
}

// startTrace replays the job's last start and records this one. Call it before the first request.
func (o *observer) startTrace(tree prefetch.Tree) {
	if o.config.TraceFile == "" || o.counts.inherited {
		return
	}
	o.recorder = trace.NewRecorder()
	o.replay = prefetch.NewReplay(tree, o.cache, o.config.User, o.config.TTL)
	o.traceDone = make(chan struct{})
	var starting context.Context
	starting, o.stopReplay = context.WithTimeout(context.Background(), trace.Duration)
	context.AfterFunc(starting, o.recorder.Pause)
	o.background(func() {
		defer close(o.traceDone)
		old, err := trace.Load(o.config.TraceFile)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			o.log.Debug("cannot read the trace", "file", o.config.TraceFile, "cause", err)
		}
		o.background(func() { o.replay.Run(starting, old) })
		<-starting.Done()
		o.writeTrace(o.recorder.Stop(), old)
	})
}

func (o *observer) writeTrace(recorded, old []trace.Entry) {
	switch {
	case !o.config.WriteTrace:
	case trace.WorthWriting(recorded, old):
		if err := trace.Save(o.config.TraceFile, recorded); err != nil {
			o.log.Info("cannot write the trace, so the next start will be no quicker; see --trace-dir", "cause", err)
		}
	case len(old) > 0:
		trace.Touch(o.config.TraceFile)
	}
}

// endTrace is for a job that ends within its first minute. The caller calls wait when it has nothing else to do.
func (o *observer) endTrace() (wait func()) {
	if o.recorder == nil {
		return func() {}
	}
	o.stopReplay()
	tooLate := time.After(traceWriteLimit)
	return func() {
		select {
		case <-o.traceDone:
		case <-tooLate:
		}
	}
}
