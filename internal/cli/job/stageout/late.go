package stageout

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/cachedir"
	"stagefs/internal/sys/copying"
)

// Left is the outputs that another job has in a cache directory.
type Left struct {
	Destination string
	Local       string
	outputs     cachedir.LeftOutputs
}

// FindLeft lists what killed jobs have left, and what others could not deliver. It may include live jobs' outputs.
func FindLeft(cacheDir string) (all []Left) {
	for _, outputs := range cachedir.FindLeftOutputs(cacheDir) {
		all = append(all, Left{Destination: outputs.Destination, Local: outputs.Files(), outputs: outputs})
	}
	return all
}

var (
	errRestarted     = errors.New("the node has restarted since, so the files that were written last may be damaged")
	errStartedAfresh = errors.New("the destination has been removed since, and a new one of that name must not get old results")
)

// abandon leaves outputs to their user, since no later try would deliver them.
func abandon(layer *cachedir.Outputs, cause error) Result {
	state := layer.State()
	state.Abandoned = true
	_ = layer.SetState(state)
	return Result{Left: []Problem{{".", cause.Error()}}}
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// Deliver delivers the outputs, unless their job is alive or they have gone. It replaces no newer file, and
// removes nothing, since other jobs may have run in the destination. It calls show twice a second.
func (l Left) Deliver(ctx context.Context, atomic []string, show func(copying.Progress)) (result Result, tried bool) {
	layer := l.outputs.Take(ctx)
	if layer == nil {
		return Result{}, false
	}
	defer layer.Close()
	defer removeWhiteouts(layer.Files) // Not before, since that moves the times by which files are judged.
	state := layer.State()
	if state.Recorded && !state.Synced && state.Boot != bootID() {
		return abandon(layer, errRestarted), true
	}
	destination := Destination{Path: l.Destination, Since: state.Since}
	m := newLateMirror(Config{Destination: destination, Local: layer, Seen: string(state.Seen), Atomic: atomic}, state)
	if err := m.connect(); errors.Is(err, unix.ENOENT) && isDirectory(filepath.Dir(l.Destination)) {
		return abandon(layer, errStartedAfresh), true
	} else if err != nil {
		return Result{Left: []Problem{{".", plainCause(err)}}}, true
	}
	ending := m.recall()
	m.Start()
	done := make(chan Result)
	go func() { done <- m.Flush(ctx, ending, func() time.Duration { return outageLimit }) }()
	for ticks := time.Tick(quietTime); ; {
		select {
		case <-ticks:
			show(m.Progress())
		case result = <-done:
			m.closeLate()
			return result, true
		}
	}
}

// removeWhiteouts leaves a layer that its user can copy by hand.
func removeWhiteouts(root string) {
	for path := range (&scanner{root: root}).scan(false).whiteouts {
		_ = unix.Unlink(filepath.Join(root, path))
	}
}

func newLateMirror(c Config, state cachedir.OutputsState) *Mirror {
	d := newDelivering(c)
	d.late = true
	d.deliveredBefore = instant(state.DeliveredBefore)
	if !state.Recorded || state.Seen == "" { // Release ac7d043 has kept them.
		d.seen = c.Local.Files
		d.ignoresModes = true
		state.Ended = true
		state.Synced = true
	}
	m := newMirror(d)
	m.state = state
	return m
}

// recall rebuilds what the job's own mirror knew, and returns how the job ended.
func (m *Mirror) recall() Ending {
	shot := m.scanner.scan(true)
	delivered, closed := instant(m.state.DeliveredBefore), instant(m.state.ClosedBefore)
	// A directory may have been renamed with older files in it.
	changedDirs := map[string]bool{}
	var last instant
	for path, found := range shot.entries {
		last = max(last, found.ctime)
		changedDirs[path] = found.isDir() && found.ctime >= delivered && path != "."
	}
	for path, found := range shot.entries {
		if path == "." || found.ctime < delivered && !hasAncestorIn(path, changedDirs) {
			m.record.set(path, delivery{local: found})
		}
	}
	m.look(true)
	for _, s := range m.watch.sightings {
		s.closedAt = now()
		if s.ctime < closed {
			s.closedAt = 1
		}
	}
	ending := Ending{At: time.Unix(0, int64(last)), Status: statusOf(unix.SIGKILL)}
	if m.state.Ended && !m.state.Failed {
		ending.Status = 0
	}
	return ending
}

// closeLate leaves what no later try would deliver to its user.
func (m *Mirror) closeLate() {
	m.shutDown()
	mayYetArrive := func(err error) bool { return !errors.Is(err, errSuperseded) && !errors.Is(err, errNoParent) }
	if len(m.left) > 0 && !slices.ContainsFunc(slices.Collect(maps.Values(m.left)), mayYetArrive) {
		abandon(m.layer, errSuperseded)
	}
}

// A later job has no record of what the killed one delivered, and other jobs may have run in the destination
// since. It therefore goes by which file is newer, and removes nothing.

// spareNewerDirectories keeps a killed job's files out of a directory in which a later job has
// rewritten some of them, since that may be one checkpoint.
func (r *round) spareNewerDirectories() {
	newer := map[string]bool{}
	for path, c := range r.changes {
		if dir := filepath.Dir(path); errors.Is(c.err, errSuperseded) && dir != "." && !c.isLog {
			newer[dir] = true
		}
	}
	for path, c := range r.changes {
		if !c.done && hasAncestorIn(path, newer) {
			c.err = errSuperseded
		}
	}
}

// findLateWayOverDirectory swaps a directory that is a newer version of the one there, so that the two are never mixed.
func (r *round) findLateWayOverDirectory(c *change) error {
	if !c.version.isDir() {
		return errSuperseded
	}
	renamed := r.shot.wasRenamed(c.path)
	if c.path == "." || r.ignoresModes || !renamed && c.version.birth < r.deliveredBefore {
		return r.mergeDirectory(c)
	}
	old, err := r.remote.survey(c.target)
	if err != nil {
		return err
	}
	var replaces, hasNewer, losesOlder, losesRecent bool
	for path, there := range old {
		local, isKept := r.shot.entries[path]
		switch {
		case there.IsDir():
		case instant(there.Mtime) > max(local.ctime, c.version.ctime):
			hasNewer = true
		case isKept:
			replaces = replaces || there.Size != local.size || instant(there.Mtime) != local.mtime && !hasLogName(path)
		case there.Ctime > r.record.since: // The killed job has delivered it, or another has written it.
			losesRecent = true
		default:
			losesOlder = true
		}
	}
	hidesThem := !r.overlay || isOpaque(c.source.path)
	if !replaces || hasNewer || (losesOlder || losesRecent) && !hidesThem || losesRecent && !renamed {
		return r.mergeDirectory(c)
	}
	c.way = swap
	c.oldSize = old.size()
	if losesRecent {
		c.doubt = keepPrevious
	}
	return nil
}
