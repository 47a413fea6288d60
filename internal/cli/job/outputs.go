package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// checkStageOut makes the --stage-out directory, so that a job does not learn of a bad one at its end.
func (p *plan) checkStageOut(table mounts.Table) error {
	if p.StageOut == "" {
		return nil
	}
	limit := min(destinationLimit, cmp.Or(p.Settings.Timeout, destinationLimit))
	dir, err := errand.Run(limit, nil, func() (string, error) {
		dir, err := table.Resolve(p.StageOut)
		if err != nil {
			return "", err
		}
		if cache, _ := table.Resolve(p.Settings.CacheDir); cache != "" && mounts.Within(dir, cache) {
			return "", errors.New("it is inside the cache directory")
		}
		return dir, stageout.Prepare(dir)
	})
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		err = failed.Err
	}
	if err != nil {
		return fmt.Errorf("cannot stage out to %q: %w. Give --stage-out a directory that you can write to", p.StageOut, err)
	}
	p.destination = dir
	return nil
}

// outputs is a job's $STAGEFS_OUT.
type outputs struct {
	path        string // as the job sees it
	destination string
	local       string // on the local disk
	store       outputStore
	mirror      *stageout.Mirror
	terminated  atomic.Bool
}

// outputStore is the keeper of the outputs, in this process or in the step's host. See [keeper.Outputs].
type outputStore interface {
	stageout.Notes
	Release()
}

func (p *plan) addOutputs(s *stage) error {
	if p.destination == "" {
		return nil
	}
	local, err := s.makeOutputs(p.destination)
	if err == nil {
		p.startOutputs(s, local.Path, local)
	}
	return err
}

func (s *stage) makeOutputs(destination string) (keeper.Outputs, error) {
	local, err := s.scratchKeeper.MakeOutputs(destination)
	if err != nil {
		return local, fmt.Errorf("cannot make the directory for --stage-out: %w. Choose another disk with --cache-dir", err)
	}
	return local, nil
}

func (p *plan) startOutputs(s *stage, local string, store outputStore) {
	o := &outputs{path: filepath.Join(s.scratch, cachedir.OutputsName), destination: p.destination, local: local, store: store}
	o.mirror = stageout.Start(stageout.Config{Local: local, Seen: o.path, Destination: p.destination, Notes: store})
	s.outputs = o
}

// variables gives the job $STAGEFS_OUT, also in containers that are started with --cleanenv.
func (o *outputs) variables() (variables []layout.Variable) {
	for _, prefix := range []string{"", "APPTAINERENV_", "SINGULARITYENV_"} {
		variables = append(variables, layout.Variable{Name: prefix + "STAGEFS_OUT", Value: o.path})
	}
	return variables
}

func (o *outputs) signalled(number syscall.Signal) {
	if number == unix.SIGTERM {
		o.terminated.Store(true)
		o.mirror.Hurry()
	}
}

var errInterrupted = errors.New("the copy was interrupted")

// finish copies the rest, once the job's processes have ended. SIGTERM does not stop that, since a
// scheduler sends it to ask for just this. SIGINT and SIGQUIT do.
func (o *outputs) finish(signals *relay, timeout time.Duration) report.StagedOut {
	patience := func() time.Duration {
		limit := cmp.Or(timeout, control.Forever)
		if o.terminated.Load() {
			return min(limit, terminatedPatience)
		}
		return limit
	}
	ctx, interrupt := context.WithCancelCause(context.Background())
	defer interrupt(nil)
	var heard []os.Signal
	defer func() { signals.repeat(heard) }()
	var result stageout.Result
	done := inBackground(func() { result = o.mirror.Finish(ctx, patience) })
	for {
		select {
		case <-done:
			if len(result.Left) == 0 {
				o.store.Release()
			}
			return report.StagedOut{Result: result, Local: o.local, Destination: o.destination}
		case caught := <-signals.caught:
			heard = append(heard, caught)
			number, _ := caught.(syscall.Signal)
			o.signalled(number)
			if number == unix.SIGINT || number == unix.SIGQUIT {
				interrupt(errInterrupted)
			}
		}
	}
}

// finishOutputs ends any stage-out, and reports whether everything has arrived. It tells of what has
// not at once, because a hung origin may hold up the rest of the job's end.
func (p *plan) finishOutputs(s *stage, signals *relay) (summary []string, complete bool) {
	if s.outputs == nil {
		return nil, true
	}
	staged := s.outputs.finish(signals, p.Settings.Timeout)
	p.warn(staged.Warnings()...)
	return []string{staged.Summary()}, len(staged.Left) == 0
}
