package job

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"stagefs/internal/cli/job/step"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"
	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
)

// Each task of a step has a scratch of its own, but the host keeps it. A server for each would cost more
// threads than all the rest of the task.

const (
	scratchCall = rpc.Method[scratchRequest, scratchReply]("scratch")
	// These are the methods of [keeper.Outputs].
	noteCall     = rpc.Method[string, rpc.Empty]("note temporary")
	forgetCall   = rpc.Method[string, rpc.Empty]("forget temporary")
	releaseEvent = rpc.Event[rpc.Empty]("release outputs")
)

type scratchRequest struct {
	Size        control.Size
	Soft        bool
	Destination string // of --stage-out, or empty
}

type scratchReply struct {
	Path     string // the task's TMPDIR
	Outputs  string // where $STAGEFS_OUT is on the local disk
	Warnings []string
	Refusal  string // a [mountRefusal], in which case there is no scratch
}

// askForScratch is addScratch and addOutputs for a task of a step.
func (p *plan) askForScratch(s *stage) error {
	request := scratchRequest{Size: *p.Settings.Scratch, Soft: p.Settings.SoftScratch, Destination: p.destination}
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
	if p.destination != "" {
		p.startOutputs(s, reply.Outputs, hostedOutputs{s.host.conn})
	}
	return nil
}

// hostedOutputs is a task's handle on its outputs. A call that fails costs only the clearing up after a kill.
type hostedOutputs struct{ host *rpc.Conn }

func (o hostedOutputs) NoteTemporary(path string) { _, _ = noteCall.CallWithin(askLimit, o.host, path) }

func (o hostedOutputs) ForgetTemporary(path string) {
	_, _ = forgetCall.CallWithin(askLimit, o.host, path)
}

func (o hostedOutputs) Release() { _ = releaseEvent.Send(context.Background(), o.host, rpc.Empty{}) }

// guestScratch is a host's side of one task's scratch.
type guestScratch struct {
	stage   *stage // nil while there is none; it has the host's supervisor
	outputs atomic.Pointer[keeper.Outputs]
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
	var local keeper.Outputs
	err := p.addScratch(s)
	if err == nil && request.Destination != "" {
		local, err = s.makeOutputs(request.Destination)
	}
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
	if request.Destination != "" {
		g.outputs.Store(&local)
	}
	return scratchReply{Path: s.scratch, Outputs: local.Path, Warnings: s.warnings}, nil
}

func (g *guestScratch) handlers() []rpc.Handler {
	withPath := func(do func(keeper.Outputs, string)) func(context.Context, string) (rpc.Empty, error) {
		return func(_ context.Context, path string) (rpc.Empty, error) {
			if outputs := g.outputs.Load(); outputs != nil {
				do(*outputs, path)
			}
			return rpc.Empty{}, nil
		}
	}
	return []rpc.Handler{
		noteCall.Handle(withPath(keeper.Outputs.NoteTemporary)),
		forgetCall.Handle(withPath(keeper.Outputs.ForgetTemporary)),
		releaseEvent.Handle(func(rpc.Empty) {
			if outputs := g.outputs.Load(); outputs != nil {
				outputs.Release()
			}
		}),
	}
}

// end removes the scratch, if there is one, and reports on it.
func (g *guestScratch) end(ending report.Ending) (outcomes []sentOutcome) {
	if g.stage == nil {
		return nil
	}
	g.outputs.Store(nil)
	g.stage.ending = ending
	for _, o := range g.stage.tearDown() {
		outcomes = append(outcomes, send(o))
	}
	g.stage = nil
	return outcomes
}
