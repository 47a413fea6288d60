package client

import (
	"context"
	"time"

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
	targets, problems := findTargets(paths, time.Minute)
	for _, problem := range problems {
		sum.Failed++
		observer.Fail(problem.Error())
	}
	for _, t := range targets {
		p := prefetch{target: t, pin: pin, observer: observer}
		if err := keeper.Talk(t.mount, p.talk); err != nil {
			p.done.Failed++
			observer.Fail(err.Error())
		}
		add(&sum, &p.done)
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

func (p *prefetch) talk(conn *control.Conn) error {
	for batch, more := range batches(p.paths) {
		if conn.Send(control.Message{Op: control.OpPrefetch, Paths: batch, More: more, Pin: p.pin}) != nil {
			break // The answer says why.
		}
	}
	for {
		answer, err := conn.Answer()
		if err != nil {
			return err
		}
		for _, warning := range answer.Warnings {
			p.observer.Fail(warning)
		}
		switch {
		case answer.Tally == nil:
		case answer.Op != control.OpPlan:
			p.done = *answer.Tally
			p.observer.Progress(p.done)
		case !p.planned:
			p.planned = true
			p.observer.Plan(p.mount.Point, *answer.Tally, answer.Room)
		}
		if answer.Op == control.OpDone {
			return nil
		}
	}
}

// PrefetchIn copies what is under one path inside a mount, until that is done or ctx ends.
func PrefetchIn(ctx context.Context, m mounts.Info, inside string, observer Observer) error {
	p := prefetch{target: &target{mount: m, paths: []control.Path{control.Path(inside)}}, observer: observer}
	return keeper.Talk(m, func(conn *control.Conn) error {
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })() // The server stops when we hang up.
		if err := p.talk(conn); ctx.Err() == nil {
			return err
		}
		return nil
	})
}
