package jobs

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// startWriter starts a task that works in $STAGEFS_OUT, which goes to that directory of the origin.
func startWriter(n *node.Node, dir, text string, words ...string) stepTask {
	const enter = `cd "$STAGEFS_OUT"; echo "mount $(stat -c %d .) $(readlink /proc/self/ns/user) ready"; read _; `
	writer := n.StartJob(script(n, enter+text, append(words, "--stage-out="+n.Origin+"/"+dir)...)...)
	return stepTask{writer.Await("ready"), n}
}

func TestTasksWithOneDestinationSeeEachOthersOutputsAtOnce(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		inStep(n, 0)
		first := startWriter(n, "out", `mkdir tmp; echo 0 >tmp/shard-0`, form)
		second := startWriter(n, "out", `echo 1 >tmp/shard-1; mv tmp step`, form)
		other := startWriter(n, "other", `test ! -e step; echo 2 >own`, form)
		_, namespace := first.place()
		_, othersNamespace := other.place()
		equal(n, "the user namespace of a task with another destination", othersNamespace, namespace)
		said := first.finishes(0)
		n.CheckHolds(n.BackingPath("out/tmp/shard-0"), "0\n")
		said += second.finishes(0)
		equal(n, "summaries in "+said, strings.Count(said, "staged out"), 1)
		other.finishes(0)
		n.CheckLists(n.BackingPath("out"), "step")
		n.CheckLists(n.BackingPath("out/step"), "shard-0", "shard-1")
		n.CheckLists(n.BackingPath("other"), "own")
		leftNothing(n)
	})
}

func TestTheOutputsOfALostTaskAreDelivered(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		task := startWriter(n, "out", `echo 1 >result; echo saved; read _`).Send("\n").Await("saved")
		n.Must(unix.Kill(task.PID(), unix.SIGKILL))
		task.Wait()
		leftNothing(n)
		equal(n, "what arrived", n.Sh(n.Backing, "find out -type f -exec cat {} +"), "1\n")
	})
}

func TestAConflictFailsOneTaskOfAStep(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		first := startWriter(n, "out", `exec 3>table; echo ours >&3; echo opened; read _`)
		second := startWriter(n, "out", "true")
		first.Send("\n").Await("opened")
		n.Sh(n.Backing, "echo theirs >out/table")
		mentions(n, first.finishes(1), `"table" was written by someone else`)
		second.finishes(0)
	})
}

func TestATaskStopsWaitingForItsOutputsAfterCtrlCOrItsHostsDeath(t *testing.T) {
	for name, phrase := range map[string]string{"Ctrl-C": "interrupted", "the host dies": "was killed"} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				inStep(n, 0)
				task := startWriter(n, "out", `head -c 64M /dev/urandom >model`)
				n.Network(node.Net{"link_mbs": 2})
				task.Send("\n").Await("staging out to")
				if name == "Ctrl-C" {
					n.Must(unix.Kill(task.PID(), unix.SIGINT))
				} else {
					n.Must(unix.Kill(process(n, "stagefs step"), unix.SIGKILL))
				}
				equal(n, "the status", task.Wait(), 1)
				mentions(n, task.Output.String(), phrase, "kept on this node")
			})
		})
	}
}

func TestWhereNamespacesAreRefusedOutputsAreStagedOrWrittenStraight(t *testing.T) {
	onNode(t, func(n *node.Node) {
		for _, denied := range []string{"namespaces", "mounts"} {
			args := script(n, `echo line >>"$STAGEFS_OUT/log"`, "--stage-out="+n.Origin+"/"+denied)
			for _, want := range []string{"staged out 1 file", "written straight"} {
				said := n.Succeed(n.As(0).Child("restrict", append([]string{denied, "stagefs"}, args...)...)).Stderr
				mentions(n, said, want, "no namespace can be made")
				equal(n, "warnings in "+said, strings.Count(said, "warning"), 0)
			}
			n.CheckHolds(n.BackingPath(denied+"/log"), "line\nline\n")
		}
		leftNothing(n)
	})
}
