package hooks

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/sys/proc"
)

// A scheduler can miss an epilog: its daemon was killed, or another hook took the epilog's place.
// So every hook also looks for jobs that have ended. Having no process on the node does not prove
// that, because an allocation may be waiting for its next step.

// sweeper is one hook's look at the other jobs' root directories.
type sweeper struct {
	census    proc.Census
	slurmNode string
	// slurmJobs asks the controller, once at most, which jobs hold this node.
	slurmJobs func() ([]string, error)
}

// sweep takes down what ended jobs have left, other than the hook's own job.
func sweep(ctx context.Context, own Job) (warnings []string) {
	others := olderJobs(own)
	if len(others) == 0 {
		return nil
	}
	census, ok := proc.TakeCensus()
	if !ok {
		return nil
	}
	limit := sweepLimit
	if deadline, set := ctx.Deadline(); set {
		limit = min(limit, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	s := sweeper{census: census, slurmNode: own.SlurmNode}
	s.slurmJobs = sync.OnceValues(func() ([]string, error) { return askSlurm(ctx, own.SlurmNode) })
	reports := make([][]string, len(others))
	var all sync.WaitGroup
	for i, id := range others {
		all.Go(func() { reports[i] = s.visit(ctx, id) })
	}
	all.Wait()
	return slices.Concat(reports...)
}

// olderJobs lists the other jobs whose prolog is not recent.
func olderJobs(own Job) (ids []string) {
	if os.Geteuid() != 0 || checkJobsDir() != nil {
		return nil
	}
	entries, _ := os.ReadDir(jobsDir)
	for _, entry := range entries {
		if id := entry.Name(); id != own.ID && isPastStartGrace(jobsDir+"/"+id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func isPastStartGrace(root string) bool { return age(root+manifestName) > startGrace }

// age is how long ago a file was written, or zero if there is none.
func age(path string) time.Duration {
	info, err := os.Lstat(path)
	if err != nil {
		return 0
	}
	return time.Since(info.ModTime())
}

func (s sweeper) visit(ctx context.Context, id string) (warnings []string) {
	root := jobsDir + "/" + id
	lock, err := layout.TryLock(root)
	if err != nil {
		return nil // One of its own hooks is at work, or another sweep.
	}
	defer lock.Close()
	made, err := readManifest(root)
	if err != nil || !isPastStartGrace(root) || !s.hasEnded(id, made) {
		return nil
	}
	if err := takeDown(ctx, root); err != nil {
		return []string{fmt.Sprintf("job %s ended without its epilog, and is not fully cleared: %v", id, err)}
	}
	return []string{fmt.Sprintf("job %s ended without its epilog. Its mounts and scratch are now removed", id)}
}

// hasEnded takes Slurm's word where it can. Otherwise a job has ended when its user has had no
// process on the node for idleLimit, which the age of the job's idle file measures.
func (s sweeper) hasEnded(id string, made manifest) bool {
	idleFile := jobsDir + "/" + id + idleName
	if made.SlurmNode != "" {
		if s.census.SlurmJobs[id] {
			_ = os.Remove(idleFile)
			return false
		}
		// Where several slurmd share a machine, the answer is about ours alone.
		running, err := s.slurmJobs()
		if err == nil && made.SlurmNode == s.slurmNode {
			_ = os.Remove(idleFile)
			return !slices.Contains(running, id)
		}
	}
	if made.UID != nil && s.census.Users[*made.UID] {
		_ = os.Remove(idleFile)
		return false
	}
	first, err := os.OpenFile(idleFile, os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_ = first.Close()
	}
	return age(idleFile) > idleLimit
}

// endedStates are those of a Slurm job that will start no more steps.
var endedStates = []string{"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}

func askSlurm(ctx context.Context, node string) (running []string, err error) {
	if node == "" {
		return nil, errUnknown
	}
	ctx, cancel := context.WithTimeout(ctx, squeueLimit)
	defer cancel()
	program, err := exec.LookPath("squeue")
	if err != nil {
		program = systemProgram("squeue")
	}
	command := exec.CommandContext(ctx, program, "--noheader", "--all", "--states=all", "--nodelist="+node, "--format=%A %T")
	// A SQUEUE_ variable could filter the list, and a job that is left out counts as ended.
	command.Env = slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "SQUEUE_") || strings.HasPrefix(pair, "SLURM_CLUSTERS=")
	})
	command.WaitDelay = lookLimit
	output, err := command.Output()
	for line := range strings.Lines(string(output)) {
		id, state, _ := strings.Cut(strings.TrimSpace(line), " ")
		if !slices.Contains(endedStates, state) {
			running = append(running, id)
		}
	}
	return running, err
}
