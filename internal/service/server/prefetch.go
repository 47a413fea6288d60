package server

import (
	"context"
	"fmt"
	"sync"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
)

const (
	// maxWarnings is how many failed paths are named. The rest are only counted.
	maxWarnings = 100
	// pathOverhead is what a path takes beside its bytes, in a slice that has grown by doubling.
	pathOverhead = 32
)

// prefetch is the request of one connection.
type prefetch struct {
	mount *mount
	conn  *rpc.Conn

	mu       sync.Mutex
	paths    []string
	charged  int64 // to host.pathBytes
	refusal  error // why the paths were given up
	warnings []string
	warned   int
}

func (p *prefetch) addPaths(list control.PathList) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refusal != nil {
		return
	}
	p.refusal = p.addPathsLocked(list)
	if p.refusal != nil {
		_, release := p.takePathsLocked()
		release()
	}
}

func (p *prefetch) addPathsLocked(list control.PathList) error {
	size := int64(len(list))
	for path := range list.All() {
		if err := checkPath(path); err != nil {
			return err
		}
		size += pathOverhead
	}
	if !p.mount.host.pathBytes.TryAcquire(size) {
		return fmt.Errorf("the paths of the prefetches in progress come to over %d MiB. Name their directories instead", maxPathBytes>>20)
	}
	p.charged += size
	for path := range list.All() {
		p.paths = append(p.paths, path)
	}
	return nil
}

// takePathsLocked leaves the paths charged until release is called.
func (p *prefetch) takePathsLocked() (paths []string, release func()) {
	paths, charged := p.paths, p.charged
	p.paths, p.charged = nil, 0
	return paths, func() { p.mount.host.pathBytes.Release(charged) }
}

// dropPaths is for a caller that has hung up.
func (p *prefetch) dropPaths() {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, release := p.takePathsLocked()
	release()
}

// run copies until all is done, or the caller hangs up.
func (p *prefetch) run(ctx context.Context, request control.PrefetchRequest) (rpc.Empty, error) {
	m := p.mount
	p.mu.Lock()
	paths, release := p.takePathsLocked()
	err := p.refusal
	p.mu.Unlock()
	defer release()
	if err == nil {
		err = m.host.prefetches.Acquire(ctx, 1)
	}
	if err != nil {
		return rpc.Empty{}, err
	}
	defer m.host.prefetches.Release(1)

	ctx, cancel := context.WithCancel(ctx) // This gives the plan's memory back.
	defer cancel()
	job := m.fs.PlanPrefetch(ctx, paths, p.warn)
	_ = control.Planned.Send(ctx, p.conn, control.Plan{All: control.Tally{Files: job.Files, Bytes: job.Bytes}, Room: job.Room})
	done := make(chan struct{})
	go func() {
		defer close(done)
		job.Run(ctx, request.Pin)
		await.AtMost(saveLimit, m.cache.Save)
	}()
	for finished := false; !finished; {
		finished = await.Closed(progressEvery, done)
		_ = control.Progressed.Send(ctx, p.conn, control.Progress{Done: control.Tally(job.Progress()), Warnings: p.takeWarnings()})
	}
	return rpc.Empty{}, nil
}

func (p *prefetch) warn(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warned++
	if p.warned <= maxWarnings {
		p.warnings = append(p.warnings, err.Error())
	}
}

func (p *prefetch) takeWarnings() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	warnings := p.warnings
	p.warnings = nil
	return warnings
}
