//go:build apps

package apps

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// interruption is a way for a save to end badly.
type interruption struct {
	name     string
	function string      // of checkpoints.py
	signal   unix.Signal // sent to the job's process group in the middle of the save; 0 for none
	origin   node.Net
	// discarded says that stagefs can tell that the save failed, so the old file must stay in its place.
	discarded bool
}

var interruptions = []interruption{
	{name: "Ctrl-C", function: "save_new", signal: unix.SIGINT},
	{name: "an exception", function: "save_and_raise"},
	{name: "a signal handler", function: "save_until_told_to_stop", signal: unix.SIGTERM},
	{name: "a kill", function: "save_new", signal: unix.SIGKILL, discarded: true},
	{name: "a late quota error", function: "save_new", discarded: true,
		origin: node.Net{"write_errno": int(unix.EDQUOT), "fail_at": 5 * node.MiB, "late": 1}},
}

// saveBadly runs the save as a job, and returns what the job printed.
func saveBadly(n *node.Node, name string, how interruption) string {
	n.StartOrigin(how.origin)
	n.Network(node.Net{"stream_mbs": 8}) // The save takes two seconds.
	job := python(n, "checkpoints.py", how.function, n.Origin+"/"+name)
	underRun(n, job)
	var output bytes.Buffer
	job.Stdout, job.Stderr = &output, &output
	job.SysProcAttr.Setpgid = true
	n.Must(job.Start())
	if how.signal != 0 {
		n.Within(2*time.Minute, "the save is under way", func() bool { return n.Network(nil)["write_bytes"] > 2*node.MiB })
		target := -job.Process.Pid
		if how.signal == unix.SIGKILL {
			target = pythonProcess(n) // As the out-of-memory killer picks it.
		}
		n.Must(unix.Kill(target, how.signal))
	}
	_ = job.Wait() // Some endings exit with 0. What counts is on the origin.
	n.WaitForNoProcesses()
	return output.String()
}

func pythonProcess(n *node.Node) int {
	for pid, line := range node.Processes() {
		if strings.HasPrefix(line, os.Getenv("APPS_PYTHON")) {
			return pid
		}
	}
	n.T().Fatalf("Python is not running")
	return 0
}

func TestAnInterruptedSaveNeverCostsTheLastGoodCheckpoint(t *testing.T) {
	for _, name := range []string{"model.pt", "model.safetensors"} {
		t.Run(name, func(t *testing.T) {
			node.RunFor(t, 10*time.Minute, func(n *node.Node) {
				path, previous := n.BackingPath(name), n.BackingPath("."+name+".previous")
				n.Succeed(python(n, "checkpoints.py", "save_old", path))
				old := n.Read(path)
				for _, how := range interruptions {
					t.Run(how.name, func(t *testing.T) {
						n := n.With(t)
						n.Sh(n.Backing, "find . -type f -delete")
						n.PutBytes(name, old)
						printed := saveBadly(n, name, how)
						t.Logf("the origin holds %q, and the job printed:\n%s", n.List(n.Backing), printed)
						switch {
						case how.discarded:
							n.CheckHolds(path, string(old))
						case n.Exists(previous):
							n.CheckHolds(previous, string(old))
							if !strings.Contains(printed, "mv "+n.Origin+"/."+name+".previous") {
								t.Error("the summary does not say how to restore the checkpoint")
							}
						default: // Python runs no handler while safetensors writes, so its save may have ended well.
							n.Succeed(python(n, "checkpoints.py", "check_new", path))
						}
					})
				}
			})
		})
	}
}

func TestAGoodSaveLeavesOnlyTheNewCheckpoint(t *testing.T) {
	node.RunFor(t, 8*time.Minute, func(n *node.Node) {
		names := []string{"model.pt", "model.safetensors"}
		for _, name := range names {
			n.PutBytes(name, []byte("old"))
			job := python(n, "checkpoints.py", "save_new", n.Origin+"/"+name)
			underRun(n, job)
			n.Succeed(job)
			n.Succeed(python(n, "checkpoints.py", "check_new", n.BackingPath(name)))
		}
		n.CheckLists(n.Backing, names...)
	})
}
