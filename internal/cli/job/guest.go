package job

import (
	"context"
	"errors"
	"os"
	"time"

	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/cli/job/step"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/job/trees"
	"stagefs/internal/cli/report"
	"stagefs/internal/rpc"
)

// guest is a host's side of its conversation with one task. One goroutine uses it at a time.
type guest struct {
	host     *host
	conn     *rpc.Conn
	present  bool     // it is on the roll
	lifeline *os.File // nil until it has been admitted
	scratch  guestScratch
	outputs  guestOutputs
}

// attend serves the task until it hangs up.
func (g *guest) attend(more ...rpc.Handler) {
	h := g.host
	g.conn.Serve(append(more,
		step.UserNamespaceCall.HandleInOrder(h.lendUserNamespace),
		joinCall.HandleInOrder(g.join),
		scratchCall.HandleInOrder(g.makeScratch),
		signalledEvent.Handle(g.signalled),
		flushCall.HandleInOrder(g.flush),
		pollCall.HandleInOrder(g.poll),
		leaveCall.HandleInOrder(g.leave),
	)...)
	defer g.lifeline.Close()
	if !g.present {
		return
	}
	// Its run was killed. The supervisor is ending the command, which may still save something.
	if g.lifeline != nil {
		h.lostTask.Store(true)
		g.signalled(time.Now())
		_ = g.lifeline.SetReadDeadline(time.Now().Add(supervisor.CleanUpLimit))
		_, _ = g.lifeline.Read(make([]byte, 1))
		g.flushLost()
	}
	ending := report.Ending{At: time.Now(), Succeeded: g.lifeline == nil}
	g.scratch.end(ending)
	h.release(ending, func([]report.Outcome, bool) {})
}

func (g *guest) join(a application, task rpc.Responder[admission]) {
	h := g.host
	files := a.TakeFiles()
	g.present = g.present || h.roll.Enter()
	if !g.present {
		g.conn.Close() // The task then looks for the next host.
		return
	}
	h.cores.Add(a.Cores)
	if !g.awaitStage() {
		g.conn.Close()
		return
	}
	switch {
	case errors.As(h.failure, new(trees.Refusal)):
		task.Reply(admission{Refusal: h.failure.Error()})
	case h.failure != nil:
		task.Refuse(h.failure)
	case len(files) == 0:
		task.Refuse(errors.New("the host is out of descriptors. Raise `ulimit -Hn`"))
	default:
		g.lifeline = files[0]
		h.stage.supervisor.Outlast(g.lifeline)
		g.sendHolds()
		task.Reply(h.admit(a, func(warning string) { _ = warningEvent.Send(context.Background(), g.conn, warning) }))
	}
}

func (g *guest) admitted() bool { return g.present && g.lifeline != nil }

var errNotJoined = errors.New("this task has not joined")

func (g *guest) makeScratch(request scratchRequest, task rpc.Responder[scratchReply]) {
	if !g.admitted() {
		task.Refuse(errNotJoined)
		return
	}
	reply, err := g.scratch.make(*g.host.plan, g.host.stage, request)
	if err != nil {
		task.Refuse(err)
		return
	}
	task.Reply(reply)
}

func (g *guest) signalled(at time.Time) {
	if !g.admitted() {
		return
	}
	s := g.host.stage
	if s.mirror != nil {
		s.mirror.Signalled(at)
	}
	s.eachMount(func(_ int, m mount) { m.signalled(at) })
}

func (g *guest) leave(ending report.Ending, task rpc.Responder[farewell]) {
	if !g.admitted() {
		task.Refuse(errNotJoined)
		return
	}
	g.present = false
	g.outputs.stopFlush()
	g.commandEnded(stageout.Ending{}) // It may never have started one.
	scratch := g.scratch.end(ending)
	g.host.release(ending, func(outcomes []report.Outcome, last bool) {
		f := g.host.farewell(outcomes, last)
		f.Scratch = scratch
		task.Reply(f)
	})
}
