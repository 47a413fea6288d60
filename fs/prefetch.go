package fs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"stagefs/cache"
)

// prefetchWorkers is how many files or directories are worked on at once.
const prefetchWorkers = 16

// Prefetch is a plan to copy files into the cache.
type Prefetch struct {
	// Files and Bytes are what was asked for, and Room is the most that can fit.
	Files, Bytes, Room int64

	doneFiles, doneBytes, skipped, failed atomic.Int64

	mount  *Mount
	caller caller
	room   cache.Room
	warn   func(error)

	mu    sync.Mutex
	found map[link]struct{}
	files []link
}

// Progress is what a prefetch has done so far.
type Progress struct {
	Files, Bytes    int64
	Skipped, Failed int64 // files without room, and paths with an error
}

// Progress may be called during Run.
func (p *Prefetch) Progress() Progress {
	return Progress{p.doneFiles.Load(), p.doneBytes.Load(), p.skipped.Load(), p.failed.Load()}
}

// PlanPrefetch fetches the metadata at and below paths, which are relative to the mount's root.
// warn is told of each path that fails, here and in Run, from any goroutine.
// The caller must cancel ctx when it has finished with the plan.
func (m *Mount) PlanPrefetch(ctx context.Context, paths []string, warn func(error)) *Prefetch {
	p := &Prefetch{mount: m, caller: m.self(), room: m.config.Cache.Room(), warn: warn, found: map[link]struct{}{}}
	p.caller.Dying, p.Room = func() bool { return ctx.Err() != nil }, p.room.Bytes
	if m.config.Scratch != nil {
		return p
	}
	m.prefetching.Add(1)
	context.AfterFunc(ctx, func() { m.prefetching.Add(-1) })
	var workers errgroup.Group
	workers.SetLimit(prefetchWorkers)
	for _, path := range paths {
		workers.Go(func() error {
			if n, err := m.resolve(p.caller, path); err != nil {
				p.fail(path, err)
			} else {
				p.visit(ctx, &workers, n, path)
			}
			return nil
		})
	}
	_ = workers.Wait()
	p.found = nil
	return p
}

// resolve looks a path up, a name at a time.
func (m *Mount) resolve(c caller, path string) (*node, error) {
	n := m.root
	for name := range strings.SplitSeq(path, "/") {
		if name == ".." {
			return nil, syscall.EINVAL
		}
		if name != "." && name != "" {
			if err := m.lookup(c, link{n, name}, func(found *node) { n = found }); err != nil {
				return nil, err
			}
		}
	}
	return n, nil
}

func (p *Prefetch) fail(path string, err error) {
	p.failed.Add(1)
	p.warn(fmt.Errorf("cannot prefetch %q: %w", p.mount.absolute(path), syscall.Errno(status(err))))
}

func (p *Prefetch) visit(ctx context.Context, workers *errgroup.Group, n *node, path string) {
	m := p.mount
	var at link
	var size int64
	var kind uint32
	m.locked(func() { at, size, kind = n.link, n.attr.Size, n.attr.Kind() })
	switch kind {
	case syscall.S_IFREG:
		p.mu.Lock()
		defer p.mu.Unlock()
		if _, twice := p.found[at]; !twice {
			p.found[at] = struct{}{}
			p.files, p.Files, p.Bytes = append(p.files, at), p.Files+1, p.Bytes+size
		}
	case syscall.S_IFLNK:
		_, _ = m.readlink(p.caller, n)
	case syscall.S_IFDIR:
		l, err := m.list(p.caller, n, nil)
		if err != nil {
			p.fail(path, err)
			return
		}
		for _, e := range l.entries {
			if ctx.Err() != nil {
				return
			}
			name := l.name(e)
			work := func() error {
				var child *node
				below := strings.TrimPrefix(path+"/"+name, "./")
				if err := m.lookup(p.caller, link{n, name}, func(found *node) { child = found }); err == nil {
					p.visit(ctx, workers, child, below)
				} else if !missing(err) {
					p.fail(below, err)
				}
				return nil
			}
			if !workers.TryGo(work) { // Waiting for a worker would deadlock once all are in directories.
				_ = work()
			}
		}
	}
}

// Run copies the files, displacing whatever has not been used since the plan was begun.
// With pin, they stay until the mount ends.
func (p *Prefetch) Run(ctx context.Context, pin bool) {
	// What is cached already must not be displaced by the rest.
	for _, at := range p.files {
		var path string
		p.mount.locked(func() { path, _ = p.mount.pathOf(at) })
		p.mount.user.Keep(p.mount.absolute(path), false)
	}
	// A few large files at a time fill the link, and leave few half-copied when room runs out.
	large := make(chan struct{}, 3)
	var workers errgroup.Group
	workers.SetLimit(prefetchWorkers)
	for _, at := range p.files {
		if ctx.Err() != nil {
			break
		}
		workers.Go(func() error {
			switch copied, err := p.copy(ctx, at, pin, large); {
			case err != nil:
				var path string
				p.mount.locked(func() { path, _ = p.mount.pathOf(at) })
				p.fail(path, err)
			case copied:
				p.doneFiles.Add(1)
			default:
				p.skipped.Add(1)
			}
			return nil
		})
	}
	_ = workers.Wait()
}

func (p *Prefetch) copy(ctx context.Context, at link, pin bool, large chan struct{}) (bool, error) {
	m := p.mount
	file, err := m.openUnseen(p.caller, at)
	if err == nil && file.node != nil && !file.settled {
		file.File.Close()
		time.Sleep(min(settleTime, time.Until(time.Unix(0, file.Attr.Ctime).Add(settleTime))) + 10*time.Millisecond)
		file, err = m.openUnseen(p.caller, at)
	}
	if err != nil {
		return false, err
	}
	defer file.File.Close()
	if !file.settled {
		return false, syscall.EBUSY // It is being written.
	}
	if file.Attr.Size == 0 {
		return true, nil
	}
	if file.Attr.Size > 4*smallSize {
		large <- struct{}{}
		defer func() { <-large }()
	}
	reader := m.user.Open(file.path, versionOf(file.Attr), source{m, file.File, p.caller.As, versionOf(file.Attr)})
	defer reader.Close()
	copied, err := reader.Fill(p.room, func(bytes int64) error { p.doneBytes.Add(bytes); return ctx.Err() })
	if errors.As(err, &newerVersion{}) {
		err = syscall.EBUSY
	}
	if copied && pin {
		m.user.Keep(file.path, true)
		m.locked(func() { file.node.flags |= pinned; m.recordNode(file.node) })
	}
	return copied, err
}
