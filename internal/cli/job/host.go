package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/step"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"
	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
)

// host keeps the origins' mounts and the outputs for the tasks of a step. See package step.
type host struct {
	roll  step.Roll
	cores step.Cores
	// lostTask is set once a task has been killed, which may have cut a save short.
	lostTask atomic.Bool
	running  atomic.Int32 // admitted tasks whose commands have not ended

	staging       *staging
	settling      sync.Once
	settled       chan struct{}
	userNamespace *os.File // set before settled is closed; nil for none

	// The rest is set before ready is closed, and does not change.
	ready      chan struct{}
	failure    error // why there is no stage
	listener   *rpc.Listener
	plan       *plan
	stage      *stage
	namespaces supervisor.Namespaces

	prefetching  context.Context
	stopPrefetch context.CancelFunc
}

// Host is the whole of a host's process.
func Host(argument string) error {
	// A scheduler signals every process of the step, and the tasks may answer by saving through the mounts.
	signal.Notify(make(chan os.Signal, 1), supervisor.Forwarded()...)
	runtime.GOMAXPROCS(1) // It only waits, and a limit on processes counts threads.
	return step.BecomeHost(argument, func(first *rpc.Conn) error {
		h := &host{ready: make(chan struct{}), settled: make(chan struct{}), staging: newStaging()}
		h.staging.settle = h.settle
		h.prefetching, h.stopPrefetch = context.WithCancel(context.Background())
		orders := make(chan order, 1)
		g := &guest{host: h, conn: first, present: h.roll.Enter()}
		go g.attend(orderEvent.Handle(func(o order) { orders <- o }))
		select {
		case o := <-orders:
			h.failure = h.setUp(o)
		case <-first.Done():
			h.failure = errors.New("the first task has ended")
		}
		h.settle(h.stage)
		close(h.ready)
		h.roll.Wait()
		return h.failure
	})
}

func (h *host) setUp(o order) (err error) {
	files := o.TakeFiles()
	if len(files) == 0 || len(files) < o.Sent {
		return errors.New("the host is out of descriptors")
	}
	h.listener, err = step.TakeOver(files[0])
	if err != nil {
		return err
	}
	attend := func(conn *rpc.Conn) { (&guest{host: h, conn: conn}).attend() }
	go h.listener.Serve(rpc.Service{Admit: step.AdmitOwnUser, Serve: attend})

	p := o.plan()
	p.staging, p.isHost = h.staging, true
	if len(files) > 1 {
		p.userNamespace = files[1]
	}
	var s *stage
	if p.hasCommonMounts() {
		s, err = p.setUp(nil)
	} else {
		s, err = p.attempt(o.Common.Isolation, nil)
	}
	if err != nil {
		return err
	}
	p.sealRoot(s)
	err = s.supervisor.KeepUp()
	s.dismissMounter()
	if err == nil {
		h.namespaces, err = s.supervisor.OpenNamespaces(s.isolation)
	}
	if err != nil {
		s.tearDown()
		return err
	}
	if s.mirror != nil {
		s.mirror.Start()
	}
	h.plan, h.stage = p, s
	return nil
}

func (h *host) lendUserNamespace(_ rpc.Empty, caller rpc.Responder[step.UserNamespace]) {
	<-h.settled
	var answer step.UserNamespace
	if h.userNamespace != nil {
		answer.Descriptors = rpc.Files(h.userNamespace)
	}
	caller.Reply(answer)
}

// admit readies the mounts for one more task. warn prints a warning in that task.
func (h *host) admit(a application, warn func(string)) admission {
	s := h.stage
	h.running.Add(1)
	// This may be a task's second run, which must see what that task has written since its first.
	if h.roll.SomeHaveLeft() {
		s.eachMount(func(_ int, m mount) {
			if m.spec.TTL == 0 && len(m.spec.Trusted) == 0 {
				return // It asks the origin each time anyway.
			}
			if err := m.keeper.Distrust(); err != nil {
				warn(fmt.Sprintf("%q may show what an earlier task saw there: %v", m.spec.Origin, err))
			}
		})
	}
	taken := func(path string) bool { return !h.roll.Claim("prefetch " + path) }
	startPrefetch(h.prefetching, s.prefetchable(), slices.DeleteFunc(a.Prefetch, taken), warn)

	answer := admission{
		Descriptors: rpc.Files(h.namespaces.Files()...), Isolation: s.isolation, Prefix: s.prefix, Cached: s.cached, Outputs: h.plan.outputs,
		Writable: slices.ContainsFunc(s.mounts, func(m mount) bool { return !m.spec.ReadOnly && !m.spec.Elastic }),
	}
	if h.roll.Claim("warnings") {
		answer.Warnings = h.plan.warned
	}
	return answer
}

// release sees to the saves of a task that has ended, and ends the mounts after the last. It calls
// tell with their outcomes before the process can exit.
func (h *host) release(ending report.Ending, tell func(outcomes []report.Outcome, last bool)) {
	<-h.ready
	ending.Signalled = ending.Signalled || h.lostTask.Load()
	var outcomes []report.Outcome
	if h.stage != nil {
		outcomes = h.stage.checkSaves(ending)
	}
	h.roll.Leave(func(last bool) {
		if last {
			outcomes = h.end(ending)
		}
		tell(outcomes, last)
	})
}

func (h *host) end(ending report.Ending) []report.Outcome {
	h.stopPrefetch()
	if h.listener != nil {
		h.listener.Close()
	}
	if h.stage == nil {
		return nil
	}
	// These would keep the mounts. The user namespace stays open, since a task may be borrowing it.
	_ = h.namespaces.Mount.Close()
	_ = h.namespaces.Root.Close()
	if h.lostTask.Load() {
		layout.SweepRoots()
	}
	h.stage.ending = ending
	return h.stage.tearDown()
}

// farewell names each kept file to one task only. Lost data is told to every task that ends while it is
// lost, because the mounts do not know whose it was.
func (h *host) farewell(outcomes []report.Outcome, last bool) farewell {
	f := farewell{Last: last, Tasks: h.roll.Total()}
	if last && h.stage.damage != nil {
		f.Damage = h.stage.damage.Error()
	}
	told := func(kept control.KeptFile) bool { return !h.roll.Claim("tell of " + string(kept.Path)) }
	for _, o := range outcomes {
		o.Kept = slices.DeleteFunc(o.Kept, told)
		if last || len(o.Kept) > 0 || lostData(o) {
			f.Origins = append(f.Origins, send(o))
		}
	}
	return f
}
