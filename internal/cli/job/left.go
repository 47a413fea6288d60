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
	"sync/atomic"

	"stagefs/internal/cli/job/environ"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/copying"
	"stagefs/internal/sys/errand"
)

// A job that was killed has left its outputs on the node, where its user cannot log in. Each run
// therefore delivers them. None of that changes its exit status.

// deliverNeeded delivers the outputs that this job may resume from, and keeps the others for [plan.deliverOthers].
func (p *plan) deliverNeeded() {
	found, _ := errand.Run(lookLimit, nil, func() ([]stageout.Left, error) { return stageout.FindLeft(p.Settings.CacheDir), nil })
	for _, left := range found {
		if p.uses(left.Destination) {
			p.deliverOnce(left)
		} else if !hasOwnView() {
			p.left = append(p.left, left)
		}
	}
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
// Were each task to try in turn, a destination that hangs would hold the step up once for each.
func (p *plan) deliverOnce(left stageout.Left) {
	if p.deliver(context.Background(), left, func() bool { return true }) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveLimit)
	defer cancel()
	lock, err := layout.Lock(ctx, filepath.Dir(left.Local))
	if err == nil {
		_ = lock.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		p.warn(fmt.Sprintf("%q may lack what an earlier job left on this node: %v", left.Destination, err))
	}
}

// deliverOthers works beside the job. finish waits for it, unless the job has had a signal.
func (p *plan) deliverOthers() (finish func(s *stage, signals *relay)) {
	ctx, interrupt := context.WithCancelCause(context.Background())
	var awaited atomic.Bool
	done := inBackground(func() {
		for _, left := range p.left {
			p.deliver(ctx, left, awaited.Load)
		}
	})
	return func(s *stage, signals *relay) {
		if !s.ending.Signalled {
			awaited.Store(true)
			signals.waitUnlessStopped(done)
		}
		interrupt(errInterrupted)
		await.Closed(lookLimit, done)
	}
}

// deliver does nothing if it is another run's turn. It shows progress while the user is waiting.
func (p *plan) deliver(ctx context.Context, left stageout.Left, awaited func() bool) (hadTurn bool) {
	turn, err := layout.TryLock(filepath.Dir(left.Local))
	if err != nil {
		return false
	}
	defer turn.Close()
	meter := p.newMeter("staging out to", left.Destination)
	result, tried := left.Deliver(ctx, control.Strings(p.Settings.Atomic), func(progress copying.Progress) {
		if awaited() {
			meter.Show(progress)
		}
	})
	meter.End()
	if tried {
		p.tellOfLeft(report.StagedOut{Result: result, Local: left.Local, Destination: left.Destination, Earlier: true})
	}
	return true
}

func (p *plan) tellOfLeft(staged report.StagedOut) {
	if !p.Settings.Quiet || !staged.Complete() {
		fmt.Fprintln(p.Stderr, "stagefs:", staged.Summary())
	}
	p.warn(staged.Warnings()...)
}
