package job

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/copying"
)

// copier is a [stageout.Mirror], in this process or in the step's host.
type copier interface {
	Flush(ctx context.Context, e stageout.Ending, patience func() time.Duration) stageout.Result
	Progress() copying.Progress
}

var errInterrupted = errors.New("the copy was interrupted")

// delivery is how a job's outputs have fared.
type delivery struct {
	complete bool              // everything has arrived
	staged   *report.StagedOut // nil unless they were staged, and this task has the figures
	summary  []string
}

// finishOutputs ends any stage-out. It tells of what has not arrived at once,
// because a hung origin may hold up the rest of the job's end.
func (p *plan) finishOutputs(s *stage, signals *relay, e stageout.Ending) delivery {
	o := p.outputs
	if o.Destination.Path == "" {
		return delivery{complete: true}
	}
	if !o.staged() {
		if p.step != nil && !isFirstTask() {
			return delivery{complete: true} // One task says it for all.
		}
		return delivery{complete: true, summary: []string{report.Unstaged(o.Destination.Path, o.Unstaged)}}
	}
	staged := report.StagedOut{Local: o.Local, Destination: o.Destination.Path, NoOverlay: o.NoOverlay, RoundTrip: o.RoundTrip}
	last := true
	if s.host == nil {
		staged.Result = p.flush(s, s.mirror, signals, e)
	} else {
		hosted := &hostedMirror{host: s.host.conn}
		staged.Result = p.flush(s, hosted, signals, e)
		last = !hosted.others
	}
	p.warn(staged.Warnings()...)
	if !last {
		return delivery{complete: staged.Complete()}
	}
	return delivery{complete: staged.Complete(), staged: &staged, summary: []string{staged.Summary()}}
}

// flush copies the rest, once the job's processes have ended. SIGTERM does not stop that, since a
// scheduler sends it to ask for just this. SIGINT and SIGQUIT do.
func (p *plan) flush(s *stage, from copier, signals *relay, e stageout.Ending) (result stageout.Result) {
	patience := func() time.Duration {
		limit := cmp.Or(p.Settings.Timeout, control.Forever)
		if s.terminated.Load() {
			return min(limit, terminatedPatience)
		}
		return limit
	}
	ctx, interrupt := context.WithCancelCause(context.Background())
	defer interrupt(nil)
	var heard []os.Signal
	defer func() { signals.repeat(heard) }()
	meter := p.newMeter("staging out to", p.outputs.Destination.Path)
	defer meter.End()
	looks := time.NewTicker(progressPause)
	defer looks.Stop()
	done := inBackground(func() { result = from.Flush(ctx, e, patience) })
	for {
		select {
		case <-done:
			return result
		case <-looks.C:
			meter.Show(from.Progress())
		case caught := <-signals.caught:
			heard = append(heard, caught)
			number, _ := caught.(syscall.Signal)
			if number == unix.SIGTERM {
				s.terminated.Store(true)
			}
			if number == unix.SIGINT || number == unix.SIGQUIT {
				interrupt(errInterrupted)
			}
		}
	}
}

func (p *plan) newMeter(action, object string) *report.Meter {
	if p.Settings.Quiet {
		return report.NewMeter(io.Discard, action, object)
	}
	return report.NewMeter(p.Stderr, action, object)
}
