package jobs

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// bashJob is the arguments of a quiet job that runs a bash script in its origin.
func bashJob(n *node.Node, text string, words ...string) []string {
	n.Need("bash")
	return append(script(n, `cd "$STAGEFS_ROOT$1"; exec bash -c "$2"`, append(words, n.Origin, "--quiet")...), text)
}

func TestLeftoversThatAreStillWritingFinish(t *testing.T) {
	for name, c := range map[string]struct{ script, check string }{
		"a compressor":           {`seq 300000 > >(gzip -9 >out)`, `test "$(zcat out | wc -l)" = 300000`},
		"a pipeline":             {`seq 300000 > >(sort -r | gzip >out)`, `test "$(zcat out | wc -l)" = 300000`},
		"a reader that is late":  {`echo data > >(sleep 1; cat >tmp; mv tmp out)`, `grep data out`},
		"a log's tee":            {`exec > >(tee out >/dev/null); sleep 600 & echo data`, `grep data out`},
		"a copy":                 {`mkdir in; touch in/{1..100}; cp -r in out &`, `test "$(ls out | wc -l)" = 100`},
		"a loop":                 {`for i in 1 2 3; do sleep 0.5; echo $i; done >out &`, `grep 3 out`},
		"a file outside origins": {`seq 300000 > >(gzip -9 >../home/out)`, `gzip -t ../home/out`},
		"a file of its own": {
			`/usr/bin/python3 -c 'import time; f = open("out", "w"); f.write("data"); open("open", "w"); time.sleep(4); f.close()' &
			until test -e open; do sleep 0.05; done`, `grep data out`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				n.Need("python3")
				n.Network(node.Net{"rtt_us": 1000})
				equal(n, "warnings", n.Stagefs(bashJob(n, c.script)...).Stderr, "")
				n.Sh(n.Backing, c.check)
				leftNothing(n)
			})
		})
	}
}

// /proc shows such a file as deleted.
func TestAWriterFinishesThoughTheKernelHasDroppedItsFilesName(t *testing.T) {
	onNode(t, func(n *node.Node) {
		const renamedElsewhere = `for i in 1 2 3 4 5 6; do echo $i; sleep 0.5; done >log &
			until test -s log; do sleep 0.05; done; mv %[1]q/log %[1]q/out; while test -e log; do sleep 0.05; done`
		equal(n, "warnings", n.Stagefs(bashJob(n, fmt.Sprintf(renamedElsewhere, n.Backing))...).Stderr, "")
		n.Sh(n.Backing, "grep 6 out")
	})
}

// Were they waited for, the job would end with a warning and the status 1.
func TestLeftoversThatOnlyInheritedAFileAreEndedInSilence(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		for _, text := range []string{
			`exec 3>lock; sleep 600 &`,
			`sleep 600 >log &`,
			`exec 3>removed; rm removed; (while :; do echo tick >&3; sleep 0.1; done) & sleep 0.3`,
			`exec >log 2>&1; echo started; tail -f /dev/null & (while :; do sleep 0.1; done) &`,
			`exec >log; echo started; (while :; do :; done) &`,
			`(echo listening; exec tail -f /dev/null) >log &`,
		} {
			equal(n, "warnings after "+text, n.Stagefs(bashJob(n, text, form)...).Stderr, "")
		}
		leftNothing(n)
	})
}

const endlessWriter = `while :; do echo tick; sleep 0.1; done >log & until test -s log; do sleep 0.05; done; `

func TestAWriterThatDoesNotFinishIsEndedAndFailsTheJob(t *testing.T) {
	onNode(t, func(n *node.Node) {
		result := n.Try("stagefs", bashJob(n, endlessWriter)...)
		equal(n, "status", result.Code, 1)
		mentions(n, result.Stderr, "still writing", n.Origin+"/log", "`wait`")
		leftNothing(n)
	})
}

func TestASignalEndsTheWaitForWritersAndFailsTheJob(t *testing.T) {
	onNode(t, func(n *node.Node) {
		for i, c := range []struct {
			whole, status int
			exit          string
		}{{1, 1, "exit 0"}, {-1, 1, "exit 0"}, {1, 7, "exit 7"}} {
			// An earlier job's ticks must not pass for this one's.
			log := fmt.Sprint("log", i)
			j := n.StartJob(bashJob(n, strings.ReplaceAll(endlessWriter, "log", log)+c.exit)...)
			n.Eventually("the writer has outlived the command", func() bool {
				ticks := n.Try("cat", n.BackingPath(log)).Stdout
				return strings.Count(ticks, "tick") > 10
			})
			n.Must(unix.Kill(c.whole*j.PID(), unix.SIGTERM))
			n.Within(node.Patience/2, "run exits", func() bool { _, lives := node.Processes()[j.PID()]; return !lives })
			equal(n, "status", j.Wait(), c.status)
			mentions(n, j.Output.String(), "still writing")
			equal(n, "advice to a script that a signal has ended", strings.Contains(j.Output.String(), "`wait`"), false)
			leftNothing(n)
		}
	})
}

// /proc stops showing a killed process's files some time before its exit status can be had. Here
// that time is long, since the main thread ends a second before the others.
func TestAWriterThatIsSlowToDieStillFailsTheJob(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Need("python3")
		const writer = `/usr/bin/python3 -c '
import ctypes, os, threading, time
log, script = open("log", "w"), os.getppid()
open("ready", "w").close()
while os.getppid() == script:
    time.sleep(0.05)
time.sleep(2)
threading.Timer(1, os.kill, (os.getpid(), 9)).start()
ctypes.CDLL(None).pthread_exit(None)' & until test -e ready; do sleep 0.05; done`
		result := n.Try("stagefs", bashJob(n, writer)...)
		equal(n, "status", result.Code, 1)
		mentions(n, result.Stderr, "still writing", n.Origin+"/log")
	})
}
