package stageout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

// Ending is how a command has ended.
type Ending struct {
	At       time.Time
	Status   int
	CutShort bool // processes that it left had to be ended while they were writing
	Others   bool // other tasks of the step are still running, so open files are theirs
}

// flush is one call of Flush.
type flush struct {
	ctx    context.Context
	fate   fate
	result chan Result
}

// Flush delivers what has been finished by a command's end. It gives up when ctx ends, or when the
// destination has taken nothing for as long as patience says at that moment. The mirror goes on afterwards.
// The result covers all that the mirror has done. It must follow Start, and several tasks may call it at once.
func (m *Mirror) Flush(ctx context.Context, e Ending, patience func() time.Duration) Result {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	if e.Others {
		time.Sleep(time.Until(e.At.Add(2 * tick))) // Younger files are taken for another task's unfinished work.
	}
	f := &flush{ctx: ctx, result: make(chan Result, 1), fate: fate{
		signalled: instant(m.signalled.Load()), ended: instant(e.At.UnixNano()), status: e.Status, cutShort: e.CutShort, others: e.Others,
	}}
	if e.At.IsZero() {
		f.fate.ended = now()
	}
	m.meter.beat()
	check := time.NewTicker(scanEvery)
	defer check.Stop()
	for queue, done := m.flushes, ctx.Done(); ; {
		select {
		case queue <- f:
			queue, done = nil, nil
		case <-done: // Another task's flush is under way.
			return Result{Left: []Problem{{".", context.Cause(ctx).Error()}}}
		case result := <-f.result:
			return result
		case <-check.C:
			if err := m.checkPatience(patience()); err != nil {
				giveUp(err)
			}
		}
	}
}

func (m *Mirror) checkPatience(limit time.Duration) error {
	stalled := m.meter.stalledFor()
	if stalled > limit {
		return fmt.Errorf("the destination has taken nothing for %v", limit)
	}
	trouble := m.origin.Load().Trouble()
	if errno, isError := errors.AsType[syscall.Errno](trouble); isError && stalled > outageLimit {
		return errno
	}
	return nil
}

// maxTries bounds the rounds of one flush that meet a change, in the destination or by another task.
const maxTries = 8

func (m *Mirror) flush(f *flush) Result {
	m.awaitLanes(f.ctx)
	causes, stale := map[string]error{}, map[string]error{}
	began := time.Now()
	for tries := 1; ; tries++ {
		m.look(!f.fate.others)
		m.meter.beat()
		if tries == 1 && !f.fate.others {
			m.recordEnd(f.fate)
		}
		if f.ctx.Err() != nil {
			break
		}
		rounds := m.runLastRounds(f)
		clear(stale)
		var trouble error
		adopted := false
		for _, r := range rounds {
			for path, c := range r.changes {
				causes[path] = c.err
				adopted = adopted || c.way == merge && r.overlay
			}
			maps.Copy(stale, r.stale)
			trouble = cmp.Or(trouble, r.trouble())
		}
		mayPass := errors.Is(trouble, errChanged) || errors.As(trouble, new(errDirectoryGone)) || trouble == nil && adopted
		if isOutage(trouble) && time.Since(began) < outageLimit {
			time.Sleep(quietTime)
		} else if !mayPass || tries >= maxTries {
			break
		}
	}
	return m.settle(f, causes, stale)
}

func isOutage(err error) bool {
	return origin.Unreachable(err) || isAnyOf(err, unix.ESTALE, unix.EAGAIN, unix.EIO)
}

// recordEnd keeps our judgement for a later job, which could not make it again from what is left by then.
func (m *Mirror) recordEnd(f fate) {
	if m.late && m.state.Ended {
		return
	}
	cut := m.findCut(f)
	m.state.Cut = nil
	for path := range cut {
		m.state.Cut = append(m.state.Cut, control.Path(path))
	}
	m.state.Ended = true
	m.state.Failed = f.failed()
	_ = m.layer.SetState(m.state)
}

// runLastRounds sends all that is due. The logs go afterwards, and whatever has become of the rest.
func (m *Mirror) runLastRounds(f *flush) []*round {
	var paths, logs []string
	hasSave := false
	for path, s := range m.watch.sightings {
		isUnfinished := f.fate.others && !m.watch.isFinished(s)
		switch {
		case s.isLog:
			logs = append(logs, path)
		case !isUnfinished:
			paths = append(paths, path)
			hasSave = hasSave || s.isRegular() && !hasLogName(path)
		}
	}
	removals := m.diff.gone
	switch {
	case m.late:
		removals = nil
	case f.fate.others && len(paths)+len(logs) < len(m.watch.sightings):
		removals = m.watch.dueRemovals()
	}
	// A job that was killed just after a removal has not got to the successor.
	recent := len(m.watch.missingBefore(f.fate.ended.add(-removalDelay))) < len(m.diff.gone)
	m.keepsOld = m.keepsOld || f.fate.killed() && recent && !hasSave
	var rounds []*round
	if len(paths)+len(removals) > 0 {
		m.start(f.ctx, fileLane, m.newRound(paths, removals, f.fate))
		rounds = m.awaitLanes(f.ctx)
		for path, c := range rounds[0].changes {
			if c.isLog && errors.Is(c.err, errBehind) && m.watch.sightings[path] != nil {
				logs = append(logs, path)
			}
		}
	}
	if len(logs) > 0 {
		m.start(f.ctx, logLane, m.newRound(logs, nil, f.fate))
		rounds = append(rounds, m.awaitLanes(f.ctx)...)
	}
	return rounds
}

// settle says what has become of everything. causes has the errors of the last rounds.
func (m *Mirror) settle(f *flush, causes, stale map[string]error) Result {
	result := m.result
	result.Conflicts = slices.Clone(result.Conflicts)
	result.Partial = slices.Clone(result.Partial)
	result.Previous = slices.Clone(result.Previous)
	result.Files, result.Bytes = m.record.tally()
	left := maps.Clone(m.diff.unreadable)
	if f.fate.others {
		clear(left)
	}
	for _, path := range m.record.compare(m.diff.snapshot).changed {
		cause, wasTried := causes[path]
		isOthers := f.fate.others && (m.diff.entries[path].ctime > f.fate.ended || m.isOpen(path) || !wasTried && f.ctx.Err() == nil)
		if !isOthers {
			left[path] = cmp.Or(cause, errBehind)
		}
	}
	if !f.fate.others && f.ctx.Err() == nil {
		if err := m.finishDirectories(m.remote(f.ctx), m.diff.snapshot); err != nil {
			left["."] = err
		}
	}
	if f.ctx.Err() != nil {
		for path := range left {
			left[path] = context.Cause(f.ctx)
		}
	}
	m.left = left
	if !f.fate.others {
		m.restingSince = now()
	} else if f.fate.killed() { // What has not left yet stays in doubt.
		m.signalled.Store(int64(f.fate.ended))
	}
	result.Left = problems(withoutDirectories(left, m.diff.snapshot))
	maps.DeleteFunc(stale, func(_ string, err error) bool { return errors.Is(err, errNotOurs) })
	result.Stale = slices.Concat(problems(stale), result.Stale)
	return result
}

func (m *Mirror) isOpen(path string) bool {
	s := m.watch.sightings[path]
	return s != nil && (s.isOpen() || s.isLog)
}

// withoutDirectories leaves out those that only wait for a file which is named too.
func withoutDirectories(left map[string]error, shot *snapshot) map[string]error {
	named := maps.Clone(left)
	for path := range left {
		dir := filepath.Dir(path)
		if path != "." && errors.Is(left[dir], errBehind) && shot.entries[dir].isDir() {
			delete(named, dir)
		}
	}
	return named
}
