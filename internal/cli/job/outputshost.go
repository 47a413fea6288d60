package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/cli/job/step"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/rpc"
	"stagefs/internal/sys/copying"
)

// The tasks of a step that have one destination share one overlay, so the host keeps its copier.
// A flush takes as long as the outputs need. The task polls meanwhile, which shows that the host lives.

const (
	flushCall = rpc.Method[flushRequest, flushReply]("flush")
	pollCall  = rpc.Method[flushTerms, copying.Progress]("poll")
)

// flushTerms say when a flush gives up.
type flushTerms struct {
	Patience    time.Duration
	Interrupted bool
}

type flushRequest struct {
	Ending stageout.Ending
	Terms  flushTerms
}

type flushReply struct {
	Result stageout.Result
	Others bool // see [stageout.Ending]
}

// hostedMirror is a task's handle on the host's copier.
type hostedMirror struct {
	host     *rpc.Conn
	progress atomic.Value // of the last poll
	others   bool         // set by Flush
}

func (m *hostedMirror) Progress() copying.Progress {
	progress, _ := m.progress.Load().(copying.Progress)
	return progress
}

func (m *hostedMirror) Flush(ctx context.Context, e stageout.Ending, patience func() time.Duration) stageout.Result {
	terms := func() flushTerms { return flushTerms{Patience: patience(), Interrupted: ctx.Err() != nil} }
	waiting, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(lookLimit, giveUp) }) // A host that lives says what is left.
	defer stop()
	pending := flushCall.Begin(waiting, m.host, flushRequest{Ending: e, Terms: terms()})
	go func() {
		defer giveUp()
		m.poll(waiting, terms)
	}()
	reply, err := pending.Wait(waiting)
	if err != nil {
		m.others = true // There are no figures to give.
		return stageout.Result{Left: []stageout.Problem{{Path: ".", Cause: "the process that keeps the step's outputs was killed, or does not answer"}}}
	}
	m.others = reply.Others
	return reply.Result
}

// poll returns when ctx ends, or the host is silent. One late answer proves nothing, since the
// scheduler may have suspended the whole job.
func (m *hostedMirror) poll(ctx context.Context, terms func() flushTerms) {
	for missed := 0; missed < missedPolls; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(progressPause):
		}
		progress, err := pollCall.CallWithin(askLimit, m.host, terms())
		if err != nil {
			missed++
			continue
		}
		missed = 0
		m.progress.Store(progress)
	}
}

// guestOutputs is a host's side of one task's part in the outputs.
type guestOutputs struct {
	ending    *stageout.Ending // nil until its command is known to have ended
	patience  atomic.Int64
	interrupt context.CancelCauseFunc
	flushed   <-chan struct{} // nil until it has asked for a flush
}

// commandEnded takes the task off the count of those that may still write. Only the first call counts.
func (g *guest) commandEnded(e stageout.Ending) stageout.Ending {
	if g.outputs.ending == nil {
		e.Others = g.host.running.Add(-1) > 0
		g.outputs.ending = &e
	}
	return *g.outputs.ending
}

func (g *guest) flush(request flushRequest, task rpc.Responder[flushReply]) {
	if !g.admitted() || g.host.stage.mirror == nil || g.outputs.flushed != nil {
		task.Refuse(errors.New("this task has no outputs to flush"))
		return
	}
	o, mirror := &g.outputs, g.host.stage.mirror
	ending := g.commandEnded(request.Ending)
	ctx, interrupt := context.WithCancelCause(context.Background())
	o.interrupt = interrupt
	o.setTerms(request.Terms)
	o.flushed = inBackground(func() {
		result := mirror.Flush(ctx, ending, func() time.Duration { return time.Duration(o.patience.Load()) })
		if !errors.Is(context.Cause(ctx), errTaskGone) {
			task.Reply(flushReply{Result: g.host.untold(result), Others: ending.Others})
		}
	})
}

func (g *guest) poll(terms flushTerms, task rpc.Responder[copying.Progress]) {
	if g.outputs.flushed == nil {
		task.Refuse(errors.New("this task has asked for no flush"))
		return
	}
	g.outputs.setTerms(terms)
	task.Reply(g.host.stage.mirror.Progress())
}

func (o *guestOutputs) setTerms(terms flushTerms) {
	o.patience.Store(int64(terms.Patience))
	if terms.Interrupted {
		o.interrupt(errInterrupted)
	}
}

var errTaskGone = errors.New("the task has ended")

// stopFlush ends the flush that the task has asked for, if that is still under way.
func (o *guestOutputs) stopFlush() {
	if o.flushed != nil {
		o.interrupt(errTaskGone)
		<-o.flushed
	}
}

// flushLost delivers the outputs of a task whose run was killed. The other tasks hear of any problem.
func (g *guest) flushLost() {
	g.outputs.stopFlush()
	ending := g.commandEnded(stageout.Ending{At: time.Now(), Status: supervisor.SignalStatus(unix.SIGKILL)})
	if mirror := g.host.stage.mirror; mirror != nil {
		mirror.Flush(context.Background(), ending, func() time.Duration { return terminatedPatience })
	}
}

// untold leaves out the problems that a task has been told of. What has not been delivered is told
// to every task that ends meanwhile, because the copier does not know whose it is.
func (h *host) untold(r stageout.Result) stageout.Result {
	r.Stale = claim(&h.roll, "stale", r.Stale)
	r.Conflicts = claim(&h.roll, "conflict", r.Conflicts)
	r.Partial = claim(&h.roll, "partial", r.Partial)
	r.Previous = claim(&h.roll, "previous", r.Previous)
	return r
}

func claim[T any](roll *step.Roll, kind string, all []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(one T) bool { return !roll.Claim(fmt.Sprint(kind, one)) })
}
