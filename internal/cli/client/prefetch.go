package client

import (
	"context"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
)

// Observer hears how a prefetch goes, one mount after another.
type Observer interface {
	// Plan comes before anything is copied into a mount: all that was asked for, and the
	// most bytes that can fit.
	Plan(point string, all control.Tally, room int64)
	Progress(done control.Tally)
	Fail(problem string)
}

// Prefetch copies what is under paths into the cache. It goes on past those that fail.
func Prefetch(paths []string, pin bool, observer Observer) (sum control.Tally) {
	targets, problems := findTargets(paths, prefetchLookLimit)
	for _, problem := range problems {
		sum.Failed++
		observer.Fail(problem.Error())
	}
	for _, t := range targets {
		p := prefetch{target: t, pin: pin, observer: observer}
		if err := p.run(context.Background()); err != nil {
			p.done.Failed++
			observer.Fail(err.Error())
		}
		sum.Add(p.done)
	}
	return sum
}

type prefetch struct {
	*target
	pin      bool
	observer Observer
	planned  bool // after a takeover the new server sends a second plan, which is not shown
	done     control.Tally
}

func (p *prefetch) run(ctx context.Context) error {
	return keeper.Talk(p.mount, func(conn *rpc.Conn) error {
		conn.Start(control.Planned.Handle(p.takePlan), control.Progressed.Handle(p.takeProgress))
		err := p.ask(ctx, conn)
		conn.Close() // The server stops when we hang up.
		<-conn.Done()
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
}

func (p *prefetch) ask(ctx context.Context, conn *rpc.Conn) error {
	for list := range control.Lists(p.paths) {
		if err := control.AddPaths.Send(ctx, conn, list); err != nil {
			return err
		}
	}
	_, err := control.Prefetch.Call(ctx, conn, control.PrefetchRequest{Pin: p.pin})
	return err
}

func (p *prefetch) takePlan(plan control.Plan) {
	if !p.planned {
		p.planned = true
		p.observer.Plan(p.mount.Point, plan.All, plan.Room)
	}
}

func (p *prefetch) takeProgress(progress control.Progress) {
	for _, warning := range progress.Warnings {
		p.observer.Fail(warning)
	}
	p.done = progress.Done
	p.observer.Progress(p.done)
}

// PrefetchIn copies what is under one path inside a mount, until that is done or ctx ends.
func PrefetchIn(ctx context.Context, m mounts.Info, inside string, observer Observer) error {
	p := prefetch{target: &target{mount: m, paths: []control.Path{control.Path(inside)}}, observer: observer}
	return p.run(ctx)
}
