package prefetch

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"stagefs/cache"
	"stagefs/internal/origin"
)

// Plan is the files that a user has asked to have cached.
type Plan struct {
	// Files and Bytes are what was asked for, and Room is the most that can fit.
	Files, Bytes, Room int64

	queue        *queue
	slots        planSlots
	cache        Cache
	absolute     func(path string) string
	as           *origin.Identity
	warn         func(error)
	room         cache.Room
	small, large packedPaths

	doneFiles, doneBytes, skipped, failed atomic.Int64
}

// Progress is what a plan has done so far.
type Progress struct {
	Files, Bytes    int64
	Skipped, Failed int64 // files without room, and paths with an error
}

// Plan finds the files at and below paths, and those that symbolic links there lead to. warn is told
// of each path that fails, here and in Run, from any goroutine. The caller must cancel ctx when it
// has finished with the plan, to give its memory to other plans.
func (p *Prefetcher) Plan(ctx context.Context, paths []string, warn func(error)) *Plan {
	memory := &memoryAccount{budget: planMemory}
	context.AfterFunc(ctx, memory.close)
	room := p.options.Cache.Room()
	plan := &Plan{
		Room: room.Bytes, queue: p.queue, slots: p.planSlots, cache: p.options.Cache,
		absolute: p.executor.absolute, as: p.options.User, warn: warn, room: room,
	}
	found := &survey{caller: plan.caller(ctx), memory: memory, fail: plan.fail, targets: map[string]bool{}}
	for len(paths) > 0 && ctx.Err() == nil {
		found.beginRound(paths)
		<-p.queue.add(ctx, limited{found, plan.slots.all})
		paths = found.endRound()
	}
	plan.Files, plan.Bytes = found.files, found.bytes
	plan.small, plan.large = found.small, found.large
	if found.leftOut > 0 {
		plan.skipped.Add(found.leftOut)
		warn(fmt.Errorf("left out %d files, because %w", found.leftOut, errPlanMemory))
	}
	return plan
}

// Progress may be called during Run.
func (p *Plan) Progress() Progress {
	return Progress{Files: p.doneFiles.Load(), Bytes: p.doneBytes.Load(), Skipped: p.skipped.Load(), Failed: p.failed.Load()}
}

func (p *Plan) caller(ctx context.Context) origin.Caller {
	return origin.Caller{As: p.as, Dying: func() bool { return ctx.Err() != nil }}
}

func (p *Plan) fail(path string, err error) {
	if outside, escapes := errors.AsType[escape](err); escapes {
		p.warn(fmt.Errorf("left out %q, which is a symbolic link to %q, outside the mount", p.absolute(path), outside.target))
		return
	}
	p.failed.Add(1)
	p.warn(fmt.Errorf("cannot prefetch %q: %w", p.absolute(path), err))
}

// Run copies the files, displacing whatever has not been used since the plan was begun.
// With pin, they stay until the mount ends.
func (p *Plan) Run(ctx context.Context, pin bool) {
	// What is cached already must not be displaced by the rest.
	for _, paths := range []*packedPaths{&p.small, &p.large} {
		for path := range paths.all() {
			if ctx.Err() != nil {
				return
			}
			p.cache.Keep(p.absolute(path), false)
		}
	}
	hintFor := func(path string) hint { return p.fillHint(ctx, path, pin) }
	large := limited{&pathSource{p.large, hintFor}, p.slots.large}
	largeEnded := p.queue.add(ctx, limited{large, p.slots.all})
	<-p.queue.add(ctx, limited{&pathSource{p.small, hintFor}, p.slots.all})
	<-largeEnded
}

func (p *Plan) fillHint(ctx context.Context, path string, pin bool) hint {
	progress := func(bytes int64) error {
		p.doneBytes.Add(bytes)
		return ctx.Err()
	}
	return hint{
		action: fill, path: path, caller: p.caller(ctx), pin: pin,
		copy: cache.Fill{Reason: cache.Requested, Room: p.room, Progress: progress},
		done: func(result outcome) {
			switch {
			case result.err != nil:
				p.fail(path, result.err)
			case result.complete:
				p.doneFiles.Add(1)
			default:
				p.skipped.Add(1)
			}
		},
	}
}

// pathSource gives one hint for each of its paths. Only the queue uses it, so it needs no mutex.
type pathSource struct {
	paths   packedPaths
	hintFor func(path string) hint
}

func (s *pathSource) isEmpty() bool { return s.paths.isEmpty() }

func (s *pathSource) next() (hint, supply) {
	if s.isEmpty() {
		return hint{}, exhausted
	}
	return s.hintFor(s.paths.pop()), ready
}
