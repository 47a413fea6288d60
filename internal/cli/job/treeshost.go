package job

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"stagefs/internal/cli/job/step"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"
	"stagefs/internal/rpc"
	"stagefs/internal/sys/copying"
)

// A step's host stages the trees for all its tasks. That may take hours, so it keeps telling them that
// it is at work. It gives up when none is waiting any more.

const (
	stagingEvent = rpc.Event[copying.Progress]("staging")
	// holdEvent comes before the admission, once for each tree. The tree then outlasts a host that is killed.
	holdEvent = rpc.Event[treeHold]("hold")
)

type treeHold struct{ rpc.Descriptors }

// staging is how a host follows and ends the copying of its plan's trees.
type staging struct {
	ctx      context.Context
	stop     context.CancelFunc
	progress atomic.Pointer[copying.Progress] // nil while nothing is copied
	waiting  atomic.Int32                     // tasks
	// settle is called when the stage's namespaces are final, which is before the copying.
	settle func(s *stage)
}

func newStaging() *staging {
	s := &staging{settle: func(*stage) {}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// awaitStage returns when the host is ready, or false when the task has gone or has to find the next host.
func (g *guest) awaitStage() bool {
	staging := g.host.staging
	staging.waiting.Add(1)
	beats := time.NewTicker(progressPause)
	defer beats.Stop()
	for {
		select {
		case <-g.host.ready:
			return g.host.failure == nil || staging.ctx.Err() == nil
		case <-beats.C:
		}
		progress := staging.progress.Load()
		if progress == nil || stagingEvent.Push(g.conn, *progress) == nil {
			continue
		}
		if staging.waiting.Add(-1) == 0 {
			staging.stop()
		}
		return false
	}
}

func (g *guest) sendHolds() {
	for _, hold := range g.host.stage.holds {
		_ = holdEvent.Send(context.Background(), g.conn, treeHold{rpc.Files(hold)}) // The host holds it too.
	}
}

// settle lets tasks with other settings have the user namespace, so that they need not wait for the trees.
func (h *host) settle(s *stage) {
	h.settling.Do(func() {
		if s != nil && s.isolation == supervisor.UserNamespace {
			h.userNamespace, _ = s.supervisor.OpenUserNamespace()
		}
		close(h.settled)
	})
}

// hostWait is a task's wait for its host's stage.
type hostWait struct {
	ctx      context.Context
	giveUp   context.CancelCauseFunc
	deadline *time.Timer

	mu    sync.Mutex
	meter *report.Meter // nil unless this task shows the progress
}

func newHostWait() *hostWait {
	w := new(hostWait)
	w.ctx, w.giveUp = context.WithCancelCause(context.Background())
	w.deadline = time.AfterFunc(step.SetUpLimit, func() { w.giveUp(os.ErrDeadlineExceeded) })
	return w
}

func (w *hostWait) hear(progress copying.Progress) {
	w.deadline.Reset(step.SetUpLimit)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.meter != nil {
		w.meter.Show(progress)
	}
}

func (w *hostWait) end() {
	w.deadline.Stop()
	w.giveUp(nil)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.meter != nil {
		w.meter.End()
		w.meter = nil
	}
}
