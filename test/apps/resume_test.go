//go:build apps

package apps

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

const results = "me/run7"

var resumingRecipe = regexp.MustCompile("(?s)### Resuming a training\n.*?```sh\n(.*?)```.*?```python\n(.*?)```")

// A training follows the manual's recipe for resuming.
type training struct {
	*node.Node
	dir, script string
}

func newTraining(t *testing.T, n *node.Node) training {
	recipe := resumingRecipe.FindSubmatch(n.Read("../../docs/jobs.md"))
	if recipe == nil {
		t.Fatal("docs/jobs.md has no recipe for resuming")
	}
	tr := training{n, n.UserDir("project"), string(recipe[1])}
	n.Must(os.WriteFile(tr.dir+"/recipe.py", recipe[2], 0o644))
	n.Must(os.WriteFile(tr.dir+"/train.py", n.Read("train.py"), 0o644))
	t.Setenv("PATH", filepath.Dir(os.Getenv("APPS_PYTHON"))+":"+os.Getenv("PATH"))
	t.Setenv("GLOO_SOCKET_IFNAME", "lo")
	t.Setenv("PYTHONWARNINGS", "ignore")
	return tr
}

func (tr training) jobOn(n *node.Node) *exec.Cmd {
	n.Network(node.Net{"rtt_us": 1000, "link_mbs": 10})
	job := n.Command("sh", "-c", strings.ReplaceAll(tr.script, "/lustre", n.Origin))
	job.Dir = tr.dir
	job.Env = append(os.Environ(), "STAGEFS_CACHE_DIR="+n.Cache)
	return job
}

// arrived is the step of the newest checkpoint on the origin.
func (tr training) arrived() (step int) {
	markers, _ := filepath.Glob(tr.BackingPath(results + "/step-*/.metadata"))
	for _, marker := range markers {
		_, err := fmt.Sscanf(filepath.Base(filepath.Dir(marker)), "step-%d", &step)
		tr.Must(err)
	}
	return step
}

func (tr training) checkResumed(output string, atLeast int) {
	step := -1
	_, after, _ := strings.Cut(output, "resumed from ")
	_, _ = fmt.Sscan(after, &step) // Without a number the check fails.
	tr.T().Logf("step %d was on the origin, and the job printed:\n%s", atLeast, output)
	if step < atLeast {
		tr.T().Fatalf("the job resumed from step %d", step)
	}
}

// interrupt signals all of a job's processes, as Slurm does, while a later checkpoint than its third is on its way.
func (tr training) interrupt(signal unix.Signal) {
	before := tr.arrived()
	job := tr.jobOn(tr.Node)
	job.Env = append(job.Env, "UNFINISHED=1")
	var output strings.Builder
	job.Stdout, job.Stderr = &output, &output
	tr.Must(job.Start())
	tr.Within(2*time.Minute, "three more checkpoints arrive", func() bool { return tr.arrived() >= before+3 })
	written := tr.Network(nil)["write_bytes"]
	tr.Eventually("the next is on its way", func() bool { return tr.Network(nil)["write_bytes"] > written+100*node.KiB })
	if signal == unix.SIGKILL {
		tr.KillAll(node.Processes())
	}
	for pid := range node.Processes() {
		_ = unix.Kill(pid, signal) // It may have ended with another.
	}
	_ = job.Wait() // What counts is on the origin.
	tr.WaitForNoProcesses()
	tr.checkResumed(output.String(), before)
}

func TestADistributedTrainingResumesAfterSIGTERMAndSIGKILLAndEndsWithTheSameWeights(t *testing.T) {
	node.RunFor(t, 8*time.Minute, func(n *node.Node) {
		tr := newTraining(t, n)
		uninterrupted := n.Sh(tr.dir, `python train.py --out "$1" | grep ^weights`, n.UserDir("uninterrupted"))

		// The third job gets what the second left on its node. The last runs on another node, and does not.
		for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGKILL, unix.SIGKILL} {
			tr.interrupt(signal)
		}
		before := tr.arrived()
		last := n.Succeed(tr.jobOn(n.Neighbour()))
		tr.checkResumed(last.Stdout+last.Stderr, before)
		if !strings.Contains(last.Stdout, uninterrupted) {
			t.Errorf("an uninterrupted training ends with %s", uninterrupted)
		}
		if left := n.Sh(n.BackingPath(results), "echo step-*"); left != "step-00000019 step-00000020\n" {
			t.Errorf("the checkpoints are %s", left)
		}
	})
}
