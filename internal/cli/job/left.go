package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"stagefs/internal/cli/job/environ"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/errand"
)

// A job that was killed has left its outputs on the node, where its user cannot log in. Each run
// therefore delivers them. None of that changes its exit status.

// deliverNeeded delivers the outputs that this job may resume from, and keeps the others for [plan.deliverOthers].
func (p *plan) deliverNeeded() {
	found, _ := errand.Run(lookLimit, nil, func() ([]stageout.Left, error) { return findLeft(p.Settings.CacheDir), nil })
	for _, left := range found {
		if p.uses(left.Destination) {
			p.deliverOnce(left)
		} else if !hasOwnView() {
			p.left = append(p.left, left)
		}
	}
}

// findLeft believes only a cache directory of our own, since another user's could name any destination.
func findLeft(cacheDir string) []stageout.Left {
	found := stageout.FindLeft(cacheDir)
	if len(found) == 0 {
		return nil
	}
	dir, err := filepath.EvalSymlinks(cacheDir)
	if err != nil || cachedir.Inspect(dir) != nil {
		return nil
	}
	return stageout.FindLeft(dir)
}

// hasOwnView tells whether paths may lead elsewhere than they did for another job: inside a container, or inside a run.
func hasOwnView() bool {
	isSet := func(name string) bool { return os.Getenv(name) != "" }
	return slices.ContainsFunc([]string{environ.RecordName, "APPTAINER_CONTAINER", "SINGULARITY_CONTAINER"}, isSet)
}

// uses tells whether a directory overlaps the job's destination or one of its origins.
func (p *plan) uses(dir string) bool {
	overlaps := func(path string) bool { return path != "" && (mounts.Within(path, dir) || mounts.Within(dir, path)) }
	return overlaps(p.outputs.Destination.Path) || slices.ContainsFunc(slices.Collect(maps.Values(p.names)), overlaps)
}

// deliverOnce waits instead if another run is at it, such as a task that started at the same moment.
func (p *plan) deliverOnce(left stageout.Left) {
	turn := filepath.Dir(left.Local)
	lock, err := layout.TryLock(turn)
	if err == nil {
		defer lock.Close()
		meter := p.newMeter(left.Destination)
		result, tried := left.Deliver(context.Background(), p.atomicPatterns(), meter.Show)
		meter.End()
		p.tellOfLeft(left, result, tried)
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveLimit)
	defer cancel()
	lock, err = layout.Lock(ctx, turn)
	if err == nil {
		_ = lock.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		p.warn(fmt.Sprintf("%q may lack what an earlier job left on this node: %v", left.Destination, err))
	}
}

// deliverOthers works beside the job. finish waits for it, unless the job has been told to end.
func (p *plan) deliverOthers() (finish func(s *stage, signals *relay)) {
	ctx, interrupt := context.WithCancelCause(context.Background())
	done := inBackground(func() {
		for _, left := range p.left {
			lock, err := layout.TryLock(filepath.Dir(left.Local))
			if err != nil {
				continue
			}
			result, tried := left.Deliver(ctx, nil, func(stageout.Progress) {})
			p.tellOfLeft(left, result, tried)
			_ = lock.Close()
		}
	})
	return func(s *stage, signals *relay) {
		if !s.terminated.Load() {
			signals.waitUnlessStopped(done)
		}
		interrupt(errInterrupted)
		await.Closed(lookLimit, done)
	}
}

func (p *plan) tellOfLeft(left stageout.Left, result stageout.Result, tried bool) {
	if !tried {
		return
	}
	staged := report.StagedOut{Result: result, Local: left.Local, Destination: left.Destination}
	if !p.Settings.Quiet || !staged.Complete() {
		fmt.Fprintln(p.Stderr, "stagefs:", staged.Resumed())
	}
	p.warn(staged.Warnings()...)
}
