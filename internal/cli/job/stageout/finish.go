package stageout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// Result is how a stage-out has ended.
type Result struct {
	Files, Bytes int64     // that are in the destination
	Left         []Problem // what did not get there, sorted by path
	Stale        []Problem // what the job removed, and the destination may still have
	Removed      bool      // the job removed the local directory itself, which is not followed
}

// Problem is what went wrong with one path, which is relative to the local directory.
type Problem struct {
	Path string
	Err  error
}

// Finish copies the rest, once the job's processes have ended. It gives up when ctx ends, or when
// the destination has taken nothing for as long as patience says at that moment.
//
// If anything is left, it removes what has arrived from the local directory.
func (m *Mirror) Finish(ctx context.Context, patience func() time.Duration) Result {
	m.destination.noteProgress()
	m.enter(ended)
	cause := m.await(ctx, patience)
	if cause != nil {
		m.giveUp(cause)
		// The local directory stays whole, since a scan that is still to come would follow removals.
		return m.judge(scan(m.config.Local, nil), cause)
	}
	defer m.giveUp(nil)
	local := scan(m.config.Local, m.modes)
	result := m.judge(local, errChanged)
	if len(result.Left) > 0 {
		m.prune(local, result.Left)
	}
	return result
}

func (m *Mirror) await(ctx context.Context, patience func() time.Duration) error {
	check := time.NewTicker(scanEvery)
	defer check.Stop()
	for {
		select {
		case <-m.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-check.C:
		}
		if limit := patience(); m.destination.stalledFor() > limit {
			return fmt.Errorf("the origin has taken nothing for %v", limit)
		}
	}
}

// copyTheRest scans and copies at least twice. The second round takes the files that were still busy
// during the first scan, and those for which the first round's removals have freed quota. While the
// origin is unreachable there are more rounds, for up to outageLimit.
func (m *Mirror) copyTheRest() {
	for round := 1; m.ctx.Err() == nil; round++ {
		local := scan(m.config.Local, m.modes)
		m.startCopies(local, ended)
		m.awaitIdle()
		m.followRemovals(local, ended)
		switch {
		case m.isCutOff(local):
			time.Sleep(scanEvery)
		case round > 1:
			m.finishDirectories(local)
			return
		}
	}
}

// isCutOff reports whether work has failed in an outage that is still worth waiting out.
func (m *Mirror) isCutOff(local *snapshot) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for path, failed := range m.failures {
		_, exists := local.entries[path]
		_, delivered := m.delivered[path]
		if (exists || delivered) && isOutage(failed.err) {
			return m.destination.stalledFor() < outageLimit
		}
	}
	return false
}

func isOutage(err error) bool {
	return origin.Unreachable(err) || isAnyOf(err, unix.ESTALE, unix.EINTR, unix.EAGAIN, unix.EIO)
}

// finishDirectories goes from the deepest up, because a mode may shut us out.
func (m *Mirror) finishDirectories(local *snapshot) {
	byDepth := map[int][]string{-1: {"."}}
	for path, found := range local.entries {
		if _, known := m.destination.lookUpDirectory(path); known && found.isDirectory() {
			depth := strings.Count(path, "/")
			byDepth[depth] = append(byDepth[depth], path)
		}
	}
	for _, depth := range slices.Backward(slices.Sorted(maps.Keys(byDepth))) {
		var level errgroup.Group
		level.SetLimit(copiers)
		for _, path := range byDepth[depth] {
			level.Go(func() error {
				m.finishDirectory(path, local)
				return nil
			})
		}
		_ = level.Wait()
	}
}

// finishDirectory takes back the deliveries into a directory that could not be synced.
func (m *Mirror) finishDirectory(dir string, local *snapshot) {
	if _, used := m.destination.lookUpDirectory(dir); !used {
		return
	}
	err := m.destination.finishDirectory(dir, local.entries[dir])
	if err == nil {
		m.destination.noteProgress()
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for path := range m.delivered {
		if filepath.Dir(path) == dir {
			delete(m.delivered, path)
			m.failures[path] = failure{err: err}
		}
	}
}

// judge compares the local directory with what has arrived. fallback is the cause for a path
// that has no failure of its own.
func (m *Mirror) judge(local *snapshot, fallback error) (result Result) {
	m.mu.Lock()
	defer m.mu.Unlock()
	problem := func(path string, fallback error) Problem {
		if failed, found := m.failures[path]; found {
			return Problem{path, failed.err}
		}
		return Problem{path, fallback}
	}
	for path, found := range local.entries {
		switch {
		case !m.hasArrivedLocked(path, found):
			result.Left = append(result.Left, problem(path, fallback))
		case !found.isDirectory():
			result.Files++
			result.Bytes += found.size
		}
	}
	for path, err := range local.unreadable {
		if errors.Is(err, errRemoved) {
			result.Removed = true
		} else {
			result.Left = append(result.Left, Problem{path, err})
		}
	}
	for path := range m.delivered {
		if local.lacks(path) {
			result.Stale = append(result.Stale, problem(path, errHeldBack))
		}
	}
	byPath := func(a, b Problem) int { return strings.Compare(a.Path, b.Path) }
	slices.SortFunc(result.Left, byPath)
	slices.SortFunc(result.Stale, byPath)
	return result
}

var errHeldBack = errors.New("a file that may replace it has not arrived")

// prune removes from the local directory all but what is left, and the directories that hold it.
func (m *Mirror) prune(local *snapshot, left []Problem) {
	for _, problem := range left {
		delete(local.entries, problem.Path)
	}
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(local.entries))) {
		flags := 0
		if local.entries[path].isDirectory() {
			flags = unix.AT_REMOVEDIR
		}
		_ = unix.Unlinkat(unix.AT_FDCWD, filepath.Join(local.root, path), flags)
	}
}
