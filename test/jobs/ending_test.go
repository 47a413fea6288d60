package jobs

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// strays leaves processes that hide in every usual way, with files open on both mounts.
const strays = `cd "$STAGEFS_ROOT$1"; head -c 1M /dev/zero >"$TMPDIR/t"; exec 3<"$TMPDIR/t"
	(setsid sleep 600 &); (trap '' TERM; setsid sleep 601 &); (sleep 602 & kill -STOP $!); `

func TestLeftoverProcessesEndWithTheCommand(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		n.Stagefs(script(n, strays, n.Origin, "--scratch=8M", form)...)
		equal(n, "processes left when run exits", len(node.Processes()), 0)
		leftNothing(n)
	})
}

func TestAKilledRunLeavesNothing(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		for _, whole := range []int{1, -1} { // run alone, then its process group
			j := n.StartJob(script(n, strays+"echo ready; sleep 603", n.Origin, "--scratch=8M", form)...).Await("ready")
			n.Must(unix.Kill(whole*j.PID(), unix.SIGKILL))
			leftNothing(n)
		}
	})
}

func TestRunCleansUpForAKilledSupervisorAndSparesTheDaemon(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		want := sum(n.Put("shard", 2*node.MiB))
		first := n.StartJob(script(n, strays+"echo ready; sleep 603", n.Origin, "--scratch=8M", form)...).Await("ready")
		supervisor := process(n, "stagefs supervise")
		second := n.StartJob(script(n, `exec 3<"$1/shard"; echo ready; read _; sha256sum <&3`, n.Origin)...).Await("ready")
		n.Must(unix.Kill(supervisor, unix.SIGKILL))
		equal(n, "first status", first.Wait(), 137)
		mentions(n, first.Output.String(), "supervisor was killed")
		equal(n, "second status", second.Send("\n").Await(want).Wait(), 0)
		leftNothing(n)
	})
}

func TestTheNextJobClearsUpAfterOneThatWasKilledWhole(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		n.StartJob(script(n, strays+"echo ready; sleep 603", n.Origin, "--scratch=8M", form)...).Await("ready")
		n.KillAll(node.Processes())
		n.WaitForNoProcesses()
		equal(n, "root directories before", len(n.List("/tmp")), 1)
		n.Stagefs(script(n, "true", n.Origin)...)
		leftNothing(n)
	})
}

func TestAJobOutlivesTheOneThatStartedItsDaemon(t *testing.T) {
	onNode(t, func(n *node.Node) {
		want := sum(n.Put("shard", 2*node.MiB))
		first := n.StartJob(script(n, "echo ready; read _", n.Origin)...).Await("ready")
		daemon := process(n, "stagefs daemon")
		second := n.StartJob(script(n, `exec 3<"$1/shard"; echo ready; read _; sha256sum <&3`, n.Origin)...).Await("ready")
		equal(n, "first status", first.Send("\n").Wait(), 0)
		if _, lives := node.Processes()[daemon]; lives {
			n.T().Errorf("the first job's daemon outlived it")
		}
		equal(n, "second status", second.Send("\n").Await(want).Wait(), 0)
		leftNothing(n)
	})
}

func TestASaveThatEndsWithTheCommandIsOnTheOriginWhenRunExits(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		n.Network(node.Net{"rtt_us": 20_000})
		n.Stagefs(script(n, `exec 3>"$STAGEFS_ROOT$1/model.pt"; sh -c 'echo weights >&3'`, n.Origin, form)...)
		equal(n, "files", strings.Join(n.List(n.Backing), " "), "model.pt")
		equal(n, "contents", string(n.Read(n.Backing+"/model.pt")), "weights\n")
	})
}

func TestSIGTERMEndsAJobWhoseOriginHangs(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		n.Put("shard", 8*node.MiB)
		j := n.StartJob(script(n, `cd "$STAGEFS_ROOT$1"; exec 3<shard 4>log; echo ready; read _; cat <&3 >/dev/null & cat missing`,
			n.Origin, form, "--scratch=4M")...).Await("ready")
		n.Network(node.Net{"stall": 1})
		j.Send("\n")
		process(n, "cat missing")
		n.Must(unix.Kill(j.PID(), unix.SIGTERM))
		n.Eventually("run exits", func() bool { _, lives := node.Processes()[j.PID()]; return !lives })
		n.Network(node.Net{"stall": 0})
		equal(n, "status", j.Wait(), 143)
		leftNothing(n)
	})
}

func TestManyJobsStartAndEndAtOnce(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		want := sum(n.Put("shard", node.MiB))
		var jobs []*node.Job
		for i := range 12 {
			jobs = append(jobs, n.StartJob(script(n, `cp "$STAGEFS_ROOT$1/shard" "$TMPDIR"; sha256sum <"$TMPDIR/shard"`,
				n.Origin, "--scratch=2M", "--quiet", fmt.Sprint("--no-namespace=", i%2))...))
		}
		for _, j := range jobs {
			equal(n, "status", j.Wait(), 0)
			equal(n, "output", j.Output.String(), want)
		}
		leftNothing(n)
	})
}
