package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/step"
	"stagefs/internal/service/keeper"
	"stagefs/internal/sys/proc"
)

// stops tells whether a signal asks a job to end.
func stops(number syscall.Signal) bool {
	return slices.Contains([]syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM}, number)
}

// endJob ends what the command has left, and returns the job's exit status.
func (s *server) endJob(status int) (int, error) {
	asked := map[int]bool{}
	cutShort := s.awaitWriters(asked)
	if cutShort != nil {
		status = cmp.Or(status, 1)
	}
	return status, errors.Join(cutShort, signalUntilGone(allDescendants, asked))
}

// awaitWriters waits for the leftovers that are still writing, and asks the others to end. Its
// error names the writers that a signal has killed, or that must be ended unfinished.
func (s *server) awaitWriters(asked map[int]bool) error {
	left := allDescendants()
	if len(left) == 0 {
		return nil
	}
	limit := writersLimit
	if s.stopping {
		limit = hurriedLimit
	}
	late := time.After(limit)
	watch := newWriterWatch(s.launched)
	spared, unfinished := leftovers{}, leftovers{}
	for pauses := newPauses(); ; {
		// A process that is ending has closed its files, so a killed writer would pass for one that
		// has finished. The last look stands until its exit status tells which it is.
		if seen := lookAt(left); !spared.anyChildEnding() {
			spared = watch.spare(seen)
			askOthersToEnd(left, spared, asked)
		}
		if len(spared) == 0 {
			return cutShortError(watch.describe(unfinished), false)
		}
		goOn, timedOut := s.pause(pauses.NextBackOff(), late)
		var killed []int
		left, killed = reapDescendants()
		// A signal to the whole job reaches the leftovers directly, and may kill them before we hear of it.
		if !goOn || slices.ContainsFunc(killed, spared.has) {
			maps.Copy(unfinished, spared)
		}
		if !goOn {
			return cutShortError(watch.describe(unfinished), timedOut && !s.stopping)
		}
	}
}

// askOthersToEnd asks the leftovers that are not spared. One that has been asked is never spared again.
func askOthersToEnd(left []int, spared leftovers, asked map[int]bool) {
	for _, pid := range left {
		if !spared.has(pid) && !asked[pid] {
			asked[pid] = true
			askToEnd(pid)
		}
	}
	maps.DeleteFunc(spared, func(pid int, _ proc.Activity) bool { return asked[pid] })
}

// cutShortError is nil if there are no writers. A script cannot help those that a signal has ended.
func cutShortError(writers string, scriptCanHelp bool) error {
	if writers == "" {
		return nil
	}
	advice := ""
	if scriptCanHelp {
		advice = ". End the script with `wait`, or stop those processes in it"
	}
	return fmt.Errorf("processes that the command left behind were ended while they were still writing: %s. "+
		"Those files may be incomplete%s", writers, advice)
}

// pause waits between two looks at the leftovers, and reports whether they can be waited for any longer.
func (s *server) pause(length time.Duration, late <-chan time.Time) (goOn, timedOut bool) {
	select {
	case <-time.After(length):
		return true, false
	case <-late:
		return false, true
	case r := <-s.signals:
		return !stops(r.Number), false
	case <-s.conn.Done():
		return false, false
	}
}

func askToEnd(pid int) {
	_ = unix.Kill(pid, unix.SIGTERM)
	_ = unix.Kill(pid, unix.SIGCONT)
}

// signalUntilGone signals the processes that find returns until there are none. Those in asked
// have had their SIGTERM.
func signalUntilGone(find func() []int, asked map[int]bool) error {
	began := time.Now()
	for pauses := newPauses(); ; {
		left, waited := find(), time.Since(began)
		if len(left) == 0 {
			return nil
		}
		if waited > termGrace+killGrace {
			return fmt.Errorf("the job's processes %v did not end on SIGKILL: they are another user's, or stuck in the kernel", left)
		}
		for _, pid := range left {
			if waited > termGrace {
				_ = unix.Kill(pid, unix.SIGKILL)
			} else if !asked[pid] {
				asked[pid] = true
				askToEnd(pid)
			}
		}
		time.Sleep(pauses.NextBackOff())
	}
}

// reapDescendants reaps the children that have exited. It returns what is left below us, parents
// first, and the children that a signal has ended.
func reapDescendants() (left, killed []int) {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if errors.Is(err, unix.ECHILD) {
			return nil, killed // The usual end of a job, with no look at /proc.
		}
		if pid == 0 {
			tree := proc.ReadTree()
			return jobsPart(tree, tree[os.Getpid()]), killed
		}
		// A shell passes on the death of its child as an exit status. SIGPIPE is how a pipeline ends early.
		if code := exitStatus(status); pid > 0 && code > SignalStatus(0) && code != SignalStatus(unix.SIGPIPE) {
			killed = append(killed, pid)
		}
	}
}

// jobsPart lists the processes and their descendants, parents first. It leaves out the host of a
// step's mounts, which a nested run may have started. That serves other tasks too, and ends by itself.
func jobsPart(tree proc.Tree, pids []int) (part []int) {
	for queue := slices.Clone(pids); len(queue) > 0; queue = queue[1:] {
		if pid := queue[0]; !step.IsHost(pid) {
			part = append(part, pid)
			queue = append(queue, tree[pid]...)
		}
	}
	return part
}

func allDescendants() []int {
	left, _ := reapDescendants()
	return left
}

// adoptedProcesses is allDescendants for run, which has children of its own: the witness, the
// server, and perhaps a daemon that other jobs are using.
func adoptedProcesses() []int {
	tree := proc.ReadTree()
	adopted := slices.DeleteFunc(tree[os.Getpid()], func(pid int) bool { return keeper.Started(pid) || int64(pid) == witnessPID.Load() })
	left := jobsPart(tree, adopted)
	for _, pid := range adopted {
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
	}
	return left
}
