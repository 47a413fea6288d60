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
			j := start(n, script(n, strays+"echo ready; sleep 603", n.Origin, "--scratch=8M", form)...).await("ready")
			n.Must(unix.Kill(whole*j.pid(), unix.SIGKILL))
			leftNothing(n)
		}
	})
}

func TestRunCleansUpForAKilledSupervisorAndSparesTheDaemon(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		want := sum(n.Put("shard", 2*node.MiB))
		first := start(n, script(n, strays+"echo ready; sleep 603", n.Origin, "--scratch=8M", form)...).await("ready")
		supervisor := process(n, "stagefs supervise")
		second := start(n, script(n, `exec 3<"$1/shard"; echo ready; read _; sha256sum <&3`, n.Origin)...).await("ready")
		n.Must(unix.Kill(supervisor, unix.SIGKILL))
		equal(n, "first status", first.wait(), 137)
		mentions(n, first.output.String(), "supervisor was killed")
		equal(n, "second status", second.send("\n").await(want).wait(), 0)
		leftNothing(n)
	})
}

func TestTheNextJobClearsUpAfterOneThatWasKilledWhole(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		start(n, script(n, strays+"echo ready; sleep 603", n.Origin, "--scratch=8M", form)...).await("ready")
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
		first := start(n, script(n, "echo ready; read _", n.Origin)...).await("ready")
		daemon := process(n, "stagefs daemon")
		second := start(n, script(n, `exec 3<"$1/shard"; echo ready; read _; sha256sum <&3`, n.Origin)...).await("ready")
		equal(n, "first status", first.send("\n").wait(), 0)
		if _, lives := node.Processes()[daemon]; lives {
			n.T().Errorf("the first job's daemon outlived it")
		}
		equal(n, "second status", second.send("\n").await(want).wait(), 0)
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
		j := start(n, script(n, `cd "$STAGEFS_ROOT$1"; exec 3<shard 4>log; echo ready; read _; cat <&3 >/dev/null & cat missing`,
			n.Origin, form, "--scratch=4M")...).await("ready")
		n.Network(node.Net{"stall": 1})
		j.send("\n")
		process(n, "cat missing")
		n.Must(unix.Kill(j.pid(), unix.SIGTERM))
		n.Eventually("run exits", func() bool { _, lives := node.Processes()[j.pid()]; return !lives })
		n.Network(node.Net{"stall": 0})
		equal(n, "status", j.wait(), 143)
		leftNothing(n)
	})
}

func TestManyJobsStartAndEndAtOnce(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		want := sum(n.Put("shard", node.MiB))
		var jobs []*job
		for i := range 12 {
			jobs = append(jobs, start(n, script(n, `cp "$STAGEFS_ROOT$1/shard" "$TMPDIR"; sha256sum <"$TMPDIR/shard"`,
				n.Origin, "--scratch=2M", "--quiet", fmt.Sprint("--no-namespace=", i%2))...))
		}
		for _, j := range jobs {
			equal(n, "status", j.wait(), 0)
			equal(n, "output", j.output.String(), want)
		}
		leftNothing(n)
	})
}
