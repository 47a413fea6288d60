package prefetch

import (
	"context"
	"path"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"stagefs/cache"
	"stagefs/internal/origin"
)

const (
	// planWorkers is how many files or directories a plan works on at once.
	planWorkers = 16
	// A few large files at a time fill the link, and leave few half-copied when room runs out.
	largeFile    = 4 * cache.ChunkSize
	largeWorkers = 3
	// maxPlanBytes is the memory for a plan's paths. Files past it are counted, and skipped.
	maxPlanBytes = 256 << 20
)

// Progress is what a plan has done so far.
type Progress struct {
	Files, Bytes    int64
	Skipped, Failed int64 // files without room, and paths with an error
}

// Plan is the files that a user has asked to have cached.
type Plan struct {
	tree   Tree
	cache  *cache.Cache
	room   cache.Room
	as     *origin.Identity
	failed func(path string, err error)
	large  chan struct{}

	doneFiles, doneBytes, skipped, failures atomic.Int64

	mu           sync.Mutex
	paths        []string
	files, bytes int64
	memory       int
	targets      map[string]bool // of the symbolic links that this round of Add has found

	roots map[string]bool // what the rounds of Add have started from; changed only between rounds
}

// NewPlan is empty. failed is told of each path that fails, from any goroutine.
func NewPlan(tree Tree, c *cache.Cache, room cache.Room, as *origin.Identity, failed func(string, error)) *Plan {
	return &Plan{
		tree: tree, cache: c, room: room, as: as, failed: failed, large: make(chan struct{}, largeWorkers),
		targets: map[string]bool{}, roots: map[string]bool{},
	}
}

// Size counts the files of the plan, and their bytes.
func (p *Plan) Size() (files, bytes int64) { return p.files, p.bytes }

// Progress may be called during Run.
func (p *Plan) Progress() Progress {
	return Progress{p.doneFiles.Load(), p.doneBytes.Load(), p.skipped.Load(), p.failures.Load()}
}

func (p *Plan) caller(ctx context.Context) origin.Caller {
	return origin.Caller{As: p.as, Dying: func() bool { return ctx.Err() != nil }}
}

func (p *Plan) fail(path string, err error) {
	p.failures.Add(1)
	p.failed(path, err)
}

// Add finds the files at and below paths, and those that symbolic links there lead to. Each round
// visits the targets that the last has found, so no file is counted twice, and loops end.
func (p *Plan) Add(ctx context.Context, paths []string) {
	for ; len(paths) > 0; paths = p.nextRound() {
		paths = outermost(paths)
		for _, path := range paths {
			p.roots[path] = true
		}
		p.visitAll(ctx, paths)
	}
}

func (p *Plan) visitAll(ctx context.Context, paths []string) {
	var workers errgroup.Group
	workers.SetLimit(planWorkers)
	for _, path := range paths {
		workers.Go(func() error {
			if err := p.visit(ctx, &workers, path); err != nil {
				p.fail(path, err)
			}
			return nil
		})
	}
	_ = workers.Wait()
}

// outermost leaves out the paths that are named twice, or lie below another.
func outermost(paths []string) (kept []string) {
	done := map[string]bool{}
	for _, named := range paths {
		done[named] = false
	}
	for _, named := range paths {
		covered := done[named]
		for dir := named; dir != "." && dir != "/" && !covered; {
			dir = path.Dir(dir)
			_, covered = done[dir]
		}
		if !covered {
			done[named] = true
			kept = append(kept, named)
		}
	}
	return kept
}

func (p *Plan) visit(ctx context.Context, workers *errgroup.Group, path string) error {
	attr, err := p.tree.Stat(p.caller(ctx), path)
	switch {
	case err != nil:
		return err
	case attr.IsDir():
		return p.visitDirectory(ctx, workers, path)
	case attr.IsRegular():
		p.addFile(path, attr.Size)
	case attr.Kind() == syscall.S_IFLNK:
		return p.followLink(ctx, path)
	}
	return nil
}

func (p *Plan) addFile(path string, size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.files++
	p.bytes += size
	p.memory += len(path) + int(unsafe.Sizeof(path))
	if p.memory <= maxPlanBytes {
		p.paths = append(p.paths, path)
	} else {
		p.skipped.Add(1)
	}
}

func (p *Plan) visitDirectory(ctx context.Context, workers *errgroup.Group, dir string) error {
	listing, err := p.tree.List(p.caller(ctx), dir)
	if err != nil {
		return err
	}
	for entry := range listing.After(0) {
		if ctx.Err() != nil {
			break
		}
		path := join(dir, entry.Name)
		if p.roots[path] { // An earlier round has been there.
			continue
		}
		work := func() error {
			if err := p.visit(ctx, workers, path); err != nil && !origin.Missing(err) {
				p.fail(path, err)
			}
			return nil
		}
		if !workers.TryGo(work) { // Waiting for a worker would deadlock once all are in directories.
			_ = work()
		}
	}
	return nil
}

// Run copies the files. With pin, they stay until the mount ends.
func (p *Plan) Run(ctx context.Context, pin bool) {
	for _, path := range p.paths { // What is cached already must not be displaced by the rest.
		p.cache.Keep(p.tree.Absolute(path), false)
	}
	var workers errgroup.Group
	workers.SetLimit(planWorkers)
	for _, path := range p.paths {
		if ctx.Err() != nil {
			break
		}
		workers.Go(func() error {
			switch copied, err := p.copy(ctx, path, pin); {
			case err != nil:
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

// openSettled opens a file, and waits for it to come to rest if it has only just been written.
func (p *Plan) openSettled(ctx context.Context, path string) (File, error) {
	file, err := p.tree.Open(p.caller(ctx), path)
	if err != nil || file.SettlesIn == 0 {
		return file, err
	}
	file.Close()
	time.Sleep(file.SettlesIn)
	return p.tree.Open(p.caller(ctx), path)
}

func (p *Plan) copy(ctx context.Context, path string, pin bool) (copied bool, err error) {
	file, err := p.openSettled(ctx, path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	file.Share()
	switch {
	case file.Source == nil: // It is being written.
		return false, syscall.EBUSY
	case file.Version.Size == 0:
		return true, nil
	case file.Version.Size > largeFile:
		p.large <- struct{}{}
		defer func() { <-p.large }()
	}
	reader := p.cache.Open(file.Path, file.Version, file.Source)
	defer reader.Close()
	copied, err = reader.Fill(p.room, func(bytes int64) error {
		p.doneBytes.Add(bytes)
		return ctx.Err()
	})
	if copied && pin {
		p.cache.Keep(file.Path, true)
		p.tree.Pin(path)
	}
	return copied, err
}
