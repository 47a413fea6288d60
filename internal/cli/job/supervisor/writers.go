package supervisor

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/proc"
)

// A shell does not wait for `> >(gzip > out)`, so a command may end while its results are still on
// their way. The kernel does not say which leftover processes those are. An open descriptor proves
// nothing, because every child of `exec > log` has one. So a leftover is spared if it
//
//   - has opened a file on shared storage for writing itself, or has input waiting in a pipe of the job;
//   - has been seen with a file to write, or reads a pipe of the job, and the leftovers are making progress;
//   - has been busy since the command's end, and may be about to open its file; or
//   - is a relative of such a writer, or shares a pipe with it.

// patience is how idle the leftovers have turned out to be.
type patience int

const (
	forEveryone patience = iota
	forReaders           // of pipes, which finish once their idle feeders have been ended
	forOpeners
)

// writerWatch picks the leftovers to spare, in one look after another.
type writerWatch struct {
	scratch, outputs string
	table            mounts.Table
	// callers are the files and pipes that run was started with. They are not the job's results.
	callers []string
	began   time.Time

	patience  patience
	lastMoved time.Time
	positions map[string]uint64     // of the files being written, at lastMoved
	used      map[int]time.Duration // processor time, at lastMoved
	// known have been seen to write. They stay spared between two files.
	known map[int]bool
}

func newWriterWatch(command Command) *writerWatch {
	now := time.Now()
	w := &writerWatch{scratch: command.Scratch, outputs: command.Outputs, began: now, lastMoved: now, known: map[int]bool{}}
	w.table, _ = mounts.Read()
	for _, d := range proc.ActivityOf(os.Getpid()).Descriptors {
		w.callers = append(w.callers, d.Target)
	}
	return w
}

// leftovers maps process ids to what they are doing.
type leftovers map[int]proc.Activity

func lookAt(pids []int) leftovers {
	all := leftovers{}
	for _, pid := range pids {
		all[pid] = proc.ActivityOf(pid)
	}
	return all
}

func (all leftovers) has(pid int) bool {
	_, found := all[pid]
	return found
}

// anyChildEnding reports whether one of them is a child of ours whose exit status is about to come.
func (all leftovers) anyChildEnding() bool {
	for pid, a := range all {
		if a.Parent == os.Getpid() && proc.Thread(pid).Ending() {
			return true
		}
	}
	return false
}

// spare returns the processes that must go on for now.
func (w *writerWatch) spare(all leftovers) leftovers {
	w.noteProgress(all)
	spared := leftovers{}
	for pid, a := range all {
		if a.Changing || len(w.results(a)) > 0 {
			w.known[pid] = true
		} else if onlySleeps(a) {
			delete(w.known, pid) // It may have been seen between its fork and its exec.
		}
		if w.openedResult(a) || w.patience == forEveryone && w.known[pid] {
			spared[pid] = a
		}
	}
	all.addHelpers(spared, w.jobPipes)
	starting := time.Since(w.began) < startLimit
	for pid, a := range all {
		drains := w.readsJobPipe(a) && (w.patience <= forReaders || a.UnreadInput)
		if drains || starting && (a.Running || a.Stalled) {
			spared[pid] = a
		}
	}
	all.addRelatives(spared)
	return spared
}

// results lists the files that a process may be writing, and that outlive the job.
func (w *writerWatch) results(a proc.Activity) (files []proc.Descriptor) {
	for _, d := range a.Descriptors {
		inScratch := w.scratch != "" && mounts.Within(d.Target, w.scratch)
		if d.Writable && d.HasName() && !inScratch && !slices.Contains(w.callers, d.Target) && !w.merelyInherited(a, d) {
			files = append(files, d)
		}
	}
	return files
}

func (w *writerWatch) merelyInherited(a proc.Activity, d proc.Descriptor) bool {
	switch {
	case opened(a, d), w.readsJobPipe(a):
		return false
	case onlySleeps(a):
		return true
	default: // Someone else has moved the position of a file that this process never wrote to.
		return a.NeverWrote && (d.Position > 0 || d.Number == 2)
	}
}

// onlySleeps spots the commonest leftover, which by its state alone could be a program between two writes.
func onlySleeps(a proc.Activity) bool { return a.Name == "sleep" }

// opened is true for a descriptor that cannot have been inherited, because exec would have closed it.
func opened(a proc.Activity, d proc.Descriptor) bool { return d.CloseOnExec && !a.Forked }

func (w *writerWatch) inOutputs(path string) bool {
	return w.outputs != "" && mounts.Within(path, w.outputs)
}

// openedResult leaves out local files, which a server that the job started may hold for ever.
func (w *writerWatch) openedResult(a proc.Activity) bool {
	return slices.ContainsFunc(w.results(a), func(d proc.Descriptor) bool {
		return opened(a, d) && (w.table.Holder(d.Target).Remote() || w.inOutputs(d.Target))
	})
}

func (w *writerWatch) jobPipes(a proc.Activity) []proc.Descriptor {
	return slices.DeleteFunc(slices.Clone(a.Descriptors), func(d proc.Descriptor) bool {
		return !d.IsPipe() || slices.Contains(w.callers, d.Target)
	})
}

func (w *writerWatch) readsJobPipe(a proc.Activity) bool {
	return !onlySleeps(a) && slices.ContainsFunc(w.jobPipes(a), func(d proc.Descriptor) bool { return d.Number == 0 && !d.Writable })
}

// noteProgress lowers the patience each time that quietLimit passes with nothing done.
func (w *writerWatch) noteProgress(all leftovers) {
	positions, used := map[string]uint64{}, map[int]time.Duration{}
	var computed time.Duration
	stalled := false
	for pid, a := range all {
		for _, d := range w.results(a) {
			positions[d.Target] = max(positions[d.Target], d.Position)
		}
		used[pid] = a.ProcessorUse
		computed += a.ProcessorUse - w.used[pid]
		stalled = stalled || a.Stalled && w.known[pid]
	}
	moved := stalled || computed > busyUse || !maps.Equal(positions, w.positions)
	quiet := !moved && time.Since(w.lastMoved) > quietLimit
	if quiet {
		w.patience++
	}
	if moved || quiet || w.used == nil {
		w.lastMoved, w.positions, w.used = time.Now(), positions, used
	}
}

// addHelpers adds to some of the leftovers their relatives, and the rest of their pipelines.
func (all leftovers) addHelpers(some leftovers, pipes func(proc.Activity) []proc.Descriptor) {
	type end struct {
		pipe     string
		writable bool
	}
	for count := 0; count != len(some); {
		count = len(some)
		farEnds := map[end]bool{}
		for _, a := range some {
			for _, d := range pipes(a) {
				farEnds[end{d.Target, !d.Writable}] = true
			}
		}
		for pid, a := range all {
			holdsFarEnd := slices.ContainsFunc(pipes(a), func(d proc.Descriptor) bool { return farEnds[end{d.Target, d.Writable}] })
			if holdsFarEnd && !onlySleeps(a) {
				some[pid] = a
			}
		}
		all.addRelatives(some)
	}
}

// addRelatives adds parents, which may have more steps to take, and children, which they wait for.
func (all leftovers) addRelatives(some leftovers) {
	for count := 0; count != len(some); {
		count = len(some)
		for pid, a := range all {
			if some.has(pid) && all.has(a.Parent) {
				some[a.Parent] = all[a.Parent]
			}
			if some.has(a.Parent) {
				some[pid] = a
			}
		}
	}
}

// describe names the first few of the processes that have work left. It is empty for none.
func (w *writerWatch) describe(some leftovers) string {
	const named = 3
	var writers []string
	for _, pid := range slices.Sorted(maps.Keys(some)) {
		a := some[pid]
		if files := w.results(a); len(files) > 0 {
			writers = append(writers, fmt.Sprintf("%q with %q", a.Name, files[0].Target))
		} else if a.UnreadInput && w.readsJobPipe(a) {
			writers = append(writers, fmt.Sprintf("%q with input that it had not read", a.Name))
		} else if w.known[pid] && (a.Running || a.Stalled) {
			writers = append(writers, fmt.Sprintf("%q between two files", a.Name))
		}
	}
	return strings.Join(writers[:min(len(writers), named)], ", ")
}
