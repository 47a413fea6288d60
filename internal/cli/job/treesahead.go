package job

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/job/trees"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
)

// StageAhead makes the settings' trees for a later job, in the form that a job on this node would use.
// status is not zero if a signal has ended it.
func StageAhead(settings config.Settings, stdout, stderr io.Writer) (status int, err error) {
	table, err := mounts.Read()
	if err != nil {
		return 0, err
	}
	p := newPlan(Request{Settings: settings, Stderr: stderr})
	var problems []error
	p.trees, problems = p.stager().Find(table)
	if err := cmp.Or(problems...); err != nil {
		return 0, err
	}
	batch := p.stager().NewBatch(p.staging.ctx, formOfTrees(p.probeIsolation()))
	defer keeper.HandOver()
	defer func() { err = errors.Join(err, batch.Close()) }()
	for _, t := range p.trees {
		if !t.IsArchive() && p.stager().NoExec(table) {
			return 0, t.Refuse(trees.ErrNoExec)
		}
		batch.Start(t, "")
	}
	if err := p.awaitTrees(batch); err != nil {
		return failure(err)
	}
	for _, t := range p.trees {
		made := batch.Wait(t)
		if made.Err != nil {
			problems = append(problems, t.Refuse(made.Err))
			continue
		}
		p.warn(made.Notes(t)...)
		fmt.Fprintln(stdout, made.Describe(t).Summary())
	}
	return 0, errors.Join(problems...)
}

// probeIsolation finds the one that setUp would settle for.
func (p *plan) probeIsolation() supervisor.Isolation {
	isolation := p.isolation()
	if isolation == supervisor.Shared {
		return isolation
	}
	trial, err := supervisor.Start(isolation, supervisor.Namespaces{}, nil, func() {})
	if err != nil {
		return supervisor.Shared
	}
	defer trial.Finish()
	if trial.TryBind() != nil {
		return supervisor.Shared
	}
	return isolation
}
