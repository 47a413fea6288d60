package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/step"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"
	"stagefs/internal/rpc"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/await"
)

// hostLink is a task's side of its conversation with the host of its step's mounts.
type hostLink struct {
	conn     *rpc.Conn
	lifeline *os.File // see [application]
	writable bool     // one of the host's origins is
}

// join makes a stage whose origins the step's host keeps. It returns neither a stage nor an error if the
// task has to make its own, and the plan then says what is left to do.
func (p *plan) join(isolation supervisor.Isolation, inherited supervisor.Descriptors) (*stage, error) {
	link, answer, err := p.findHost(p.common(isolation))
	if err != nil {
		p.stayApart(err)
		return nil, nil
	}
	if answer.Refusal != "" {
		link.close()
		return nil, errors.New(answer.Refusal)
	}
	p.warnOnce(answer.Warnings...)
	hadCommonMounts := p.hasCommonMounts()
	s := &stage{isolation: answer.Isolation, host: link, prefix: answer.Prefix, cached: answer.Cached}
	s.given, err = supervisor.NamespacesFrom(answer.Isolation, answer.TakeFiles())
	if p.outputs.staged() {
		p.outputs = answer.Outputs
	}
	if hadCommonMounts && !s.cachesAny() && !p.outputs.staged() { // The warnings or the summary say why.
		s.given.Close()
		_, _ = link.leave(report.Ending{Succeeded: true})
		p.wanted, p.files, p.trees = nil, nil, nil
		return nil, nil
	}
	if err == nil {
		err = p.startSupervisor(s, inherited)
	}
	s.given.Close() // They would keep the mounts.
	if err != nil {
		_, _ = link.leave(report.Ending{Succeeded: true})
		p.stayApart(err)
		return nil, nil
	}
	if err := p.addScratch(s); err != nil {
		s.tearDown()
		_, _ = link.leave(report.Ending{Succeeded: true})
		return nil, err
	}
	p.warnOnce(s.warnings...)
	return s, nil
}

func (p *plan) stayApart(cause error) {
	p.step, p.apart = nil, cause
	p.outputs.forgoStaging(fmt.Sprint("this task cannot join the step's other tasks on this node: ", cause))
}

// findHost joins the host that has the plan's settings, and starts it if there is none.
func (p *plan) findHost(common commonPlan) (*hostLink, admission, error) {
	runtime.GOMAXPROCS(1) // This process only waits, and a limit on processes counts threads.
	wait := newHostWait()
	defer wait.end()
	ctx := wait.ctx
	for pauses := rpc.NewPauses(); ; {
		conn, vacancy, err := p.step.Meet(ctx, common.key())
		if vacancy != nil {
			wait.meter = p.newTreeMeter()
			conn, err = p.startHost(ctx, vacancy, common)
		}
		if err != nil {
			return nil, admission{}, err
		}
		link, answer, err := p.apply(wait, conn)
		wasEnding := vacancy == nil && errors.Is(err, rpc.ErrClosed)
		if !wasEnding || !pauses.Wait(ctx) {
			return link, answer, err
		}
	}
}

func (p *plan) startHost(ctx context.Context, vacancy *step.Vacancy, common commonPlan) (*rpc.Conn, error) {
	defer vacancy.Close()
	listener, err := vacancy.Listener.File()
	if err != nil {
		return nil, fmt.Errorf("pass on the step's socket: %w", err)
	}
	defer listener.Close()
	files := []*os.File{listener}
	if vacancy.UserNamespace != nil {
		files = append(files, vacancy.UserNamespace)
	}
	conn, err := step.StartHost()
	if err != nil {
		return nil, err
	}
	o := order{Descriptors: rpc.Files(files...), Common: common, Command: p.Command, WritesTrace: p.step.FirstNode}
	if err := orderEvent.Send(ctx, conn, o); err != nil {
		conn.Close()
		return nil, fmt.Errorf("give the step's host its order: %w", err)
	}
	return conn, nil
}

// apply asks a host to admit this task. It takes over the connection.
func (p *plan) apply(wait *hostWait, conn *rpc.Conn) (*hostLink, admission, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		conn.Close()
		return nil, admission{}, fmt.Errorf("make a pipe: %w", err)
	}
	defer unix.Close(pipe[0])
	link := &hostLink{conn: conn, lifeline: os.NewFile(uintptr(pipe[1]), "lifeline")}
	a := application{Descriptors: rpc.FDs(pipe[0]), Cores: step.OwnCores()}
	for _, typed := range p.Prefetch {
		if path, err := mounts.Abs(typed); err == nil {
			a.Prefetch = append(a.Prefetch, path)
		}
	}
	conn.Start(
		warningEvent.Handle(func(warning string) { p.warn(warning) }),
		stagingEvent.Handle(wait.hear),
		holdEvent.Handle(func(hold treeHold) { hold.TakeFDs() }), // It stays open until this process ends.
	)
	answer, err := joinCall.Call(wait.ctx, conn, a)
	if err != nil {
		link.close()
		return nil, answer, fmt.Errorf("wait for the step's mounts: %w", cmp.Or(context.Cause(wait.ctx), err))
	}
	link.writable = answer.Writable
	return link, answer, nil
}

// signalled tells the host of a signal. It cannot fail unless the host is gone, which leave reports.
func (l *hostLink) signalled(at time.Time) {
	_ = signalledEvent.Send(context.Background(), l.conn, at)
}

// leave waits for the task's saves. The last task also waits for the host to exit, because a scheduler
// kills what is left of a step.
func (l *hostLink) leave(ending report.Ending) (farewell, error) {
	defer l.close()
	f, err := leaveCall.CallWithin(leaveLimit, l.conn, ending)
	if err != nil {
		return f, fmt.Errorf("the process that keeps the step's mounts was killed, or does not answer: %w", err)
	}
	if f.Last {
		await.Closed(lastChance, l.conn.Done())
	}
	return f, nil
}

func (l *hostLink) close() {
	l.conn.Close()
	_ = l.lifeline.Close()
}
