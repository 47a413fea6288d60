package job

import (
	"errors"
	"fmt"

	"stagefs/internal/cli/job/step"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"
	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
)

// Each task of a step has a scratch of its own, but the host keeps it. A server for each would cost more
// threads than all the rest of the task.

const scratchCall = rpc.Method[scratchRequest, scratchReply]("scratch")

type scratchRequest struct {
	Size control.Size
	Soft bool
}

type scratchReply struct {
	Path     string // the task's TMPDIR
	Warnings []string
	Refusal  string // a [mountRefusal], in which case there is no scratch
}

// askForScratch is addScratch for a task of a step.
func (p *plan) askForScratch(s *stage) error {
	request := scratchRequest{Size: *p.Settings.Scratch, Soft: p.Settings.SoftScratch}
	reply, err := scratchCall.CallWithin(step.SetUpLimit, s.host.conn, request)
	switch {
	case errors.As(err, new(rpc.Refusal)):
		return err
	case err != nil:
		return fmt.Errorf("cannot reserve the --scratch space from the step's host: %w", err)
	case reply.Refusal != "":
		return mountRefusal{errors.New(reply.Refusal)}
	}
	s.scratch, s.ownsScratch = reply.Path, true
	s.warnings = append(s.warnings, reply.Warnings...)
	return nil
}

// guestScratch is a host's side of one task's scratch.
type guestScratch struct {
	stage *stage // nil while there is none; it has the host's supervisor
}

// make takes a copy of the host's plan.
func (g *guestScratch) make(p plan, host *stage, request scratchRequest) (scratchReply, error) {
	if g.stage != nil {
		return scratchReply{}, errors.New("this task has a scratch already")
	}
	p.Settings.Scratch, p.Settings.SoftScratch = &request.Size, request.Soft
	s := &stage{supervisor: host.supervisor, sharesSupervisor: true, isolation: host.isolation, cache: host.cache}
	if s.isolation == supervisor.Shared {
		p.admitSetuidRuntime()
	}
	err := p.addScratch(s)
	if err != nil {
		s.tearDown()
	}
	if isMountRefusal(err) {
		return scratchReply{Refusal: err.Error()}, nil
	}
	if err != nil {
		return scratchReply{}, err
	}
	g.stage = s
	return scratchReply{Path: s.scratch, Warnings: s.warnings}, nil
}

// end removes the scratch, if there is one, and reports on it.
func (g *guestScratch) end(ending report.Ending) (outcomes []sentOutcome) {
	if g.stage == nil {
		return nil
	}
	g.stage.ending = ending
	for _, o := range g.stage.tearDown() {
		outcomes = append(outcomes, send(o))
	}
	g.stage = nil
	return outcomes
}
