package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
	"stagefs/test/load"
	"stagefs/test/node"
)

// Each script runs once for every call that it makes on the origin. The server is killed in that
// call, which the origin then carries out although nobody is left to hear the answer.
func TestAKillInAnyOriginCallChangesNoResult(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"append":   "exec >> old; echo one; echo two",
		"create":   "set -C; echo one > new",
		"truncate": "echo one > old; echo two >> old",
		"save":     "dd if=old of=model.pt status=none",
		"new save": "dd if=old of=new.pt conv=excl status=none",
		"mkdir":    "mkdir new; rmdir empty",
		"link":     "ln old hard; ln -s old soft",
		"rename":   "mv old new; mv new model.pt",
		"unlink":   "exec < old; rm old; cat",
		"refusal":  "! mkdir empty 2> /dev/null && ! unlink missing 2> /dev/null && ! ln old model.pt 2> /dev/null",
	} {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) { killInEveryCall(n, script) })
		})
	}
}

func killInEveryCall(n *node.Node, script string) {
	const (
		prepare = "mkdir $1 $1/empty; echo old > $1/old; echo checkpoint > $1/model.pt"
		survey  = "find . -printf '%p %y %n %l\n' | sort; grep -r '' . | sort"
	)
	plain := n.UserDir("plain")
	n.Sh(plain, prepare, "0")
	want := n.Sh(plain+"/0", script) + n.Sh(plain+"/0", survey)

	n.StartOrigin(node.Net{"attr_ms": 60_000}) // Or most calls would be the same few lookups.
	n.Mount()
	for step := int64(1); ; step++ {
		dir := fmt.Sprint(step)
		n.Sh(n.Backing, prepare, dir)
		n.Sh(n.Path(dir), "true")
		held := n.Network(nil)["calls"] + step
		n.Network(node.Net{"hold_call": int(held)})
		var output strings.Builder
		command := n.Command("sh", "-ec", `cd "$0"; `+script, n.Path(dir))
		command.Stdout, command.Stderr = &output, &output
		running := start(n, command)
		reached := func() bool { return n.Network(nil)["calls"] >= held }
		n.Eventually("the call is reached", func() bool { return reached() || running.ended() })
		if !reached() {
			expect(n, step > 1, "the script made only %d calls", step-1)
			n.Network(healthy)
			return
		}
		load.ReplaceServer(n, unix.SIGKILL)
		await.Until(headStart, running.ended)
		n.Network(healthy)
		err := running.wait()
		expect(n, err == nil, "after a kill in call %d: %v: %s", step, err, &output)
		awaitClosed(n)
		for _, view := range []string{n.Backing, n.Mnt} {
			got := output.String() + n.Sh(filepath.Join(view, dir), survey)
			expect(n, got == want, "after a kill in call %d, %s has\n%s\nwant\n%s", step, view, got, want)
		}
	}
}

// Such a server does not die until the origin answers, and keeps its descriptors until then.
func TestAServerThatIsStuckOnTheOriginIsReplacedAllTheSame(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		cached := mixedFiles(n, "warm")
		n.Put("cold", 100)
		other := n.Neighbour()
		other.Cache = n.Cache
		n.Mount(shortTTL).Warm(cached...)
		n.Remount(shortTTL).Warm(cached...) // The unmount makes the copies durable.
		other.Mount()

		n.Network(hung)
		cold := begin(n, func() error { return n.Verify("cold") })
		awaitOrigin(n, control.OriginDown)
		replace()
		other.Warm(cached...)
		n.Must(begin(n, func() error { return n.Verify(cached...) }).wait())
		n.Network(healthy)
		n.Must(cold.wait())
		n.Eventually("one daemon is left, and a server for each mount", func() bool {
			return len(processes("daemon")) == 1 && len(processes("server")) == 2
		})
	})
}

func TestAnAppendThatHangsThroughTakeoversLandsOnce(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		n.Mount()
		// A program of its own, or each child that the test starts would wait to close the log.
		command := n.Command("sh", "-ec", `exec >> "$0"; echo one; read go; echo two; echo three`, n.Path("train.log"))
		goOn, err := command.StdinPipe()
		n.Must(err)
		appending := start(n, command)
		n.Eventually("the first line lands", func() bool {
			landed, _ := os.ReadFile(n.BackingPath("train.log"))
			return len(landed) > 0
		})
		n.Network(hung)
		_, err = goOn.Write([]byte("\n"))
		n.Must(err)
		awaitOrigin(n, control.OriginDown)
		replace()
		n.Network(healthy)
		n.Must(appending.wait())
		n.CheckHolds(n.BackingPath("train.log"), "one\ntwo\nthree\n")
	})
}

// The kernel has sent its one interrupt to the server that is now gone.
func TestACallerStaysKillableAcrossATakeover(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		n.Put("cold", 100)
		n.Mount()
		n.Network(disconnected)
		reader := n.Child(stubbornReader.Name, n.Path("cold"))
		reading := start(n, reader)
		awaitBlocked(n, reader)
		n.Must(reader.Process.Signal(unix.SIGTERM))
		replace()
		n.Must(reader.Process.Kill())
		n.Eventually("the reader dies", reading.ended)
	})
}

func TestServersAndDaemonsThatAreKilledAsTheyStartLoseNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Dataset("data", 4, 2*node.MiB)
		n.Mount()
		job := load.On(n)
		killed := map[int]bool{}
		n.Eventually("sixteen processes are killed", func() bool {
			for _, pid := range append(processes("server"), processes("daemon")...) {
				killed[pid] = true
				_ = unix.Kill(pid, unix.SIGKILL) // It may be dead already.
			}
			return len(killed) >= 16
		})
		job.Progress()
		job.Finish()
	})
}

// A stopped origin hangs close too, as NFS does for a file with dirty pages. Starting a process
// closes descriptors, so this is where a keeper could fail to start one.
func TestAKeeperStartsProcessesWhileEvenCloseHangs(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Dataset("data", 4, node.MiB)
		first := n.At("first").Mount()
		n.Mount()
		first.Unmount() // The keeper that is left has never started a daemon.
		job := load.On(n)
		slowstore, err := strconv.Atoi(strings.TrimSpace(n.Sh("/proc", "grep -lx slowstore */comm | cut -d/ -f1")))
		n.Must(err)
		n.Must(unix.Kill(slowstore, unix.SIGSTOP))
		awaitOrigin(n, control.OriginDown)
		load.ReplaceServer(n, unix.SIGKILL)
		load.ReplaceBoth(n, unix.SIGKILL)
		n.Must(unix.Kill(slowstore, unix.SIGCONT))
		job.Progress()
		job.Finish()
	})
}
