package faults

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

// stubbornReader handles SIGTERM, as a training script does to save a checkpoint, and reads on
// its first thread, where the kernel delivers that signal.
var stubbornReader = node.Child{Name: "stubborn-reader", Main: func(args []string) error {
	signal.Notify(make(chan os.Signal, 1), unix.SIGTERM)
	_, err := os.ReadFile(args[0])
	return err
}}

func init() { runtime.LockOSThread() }

// inFUSE matches the places where the kernel puts the caller of a FUSE mount to sleep.
var inFUSE = regexp.MustCompile("request_wait_answer|fuse|folio_wait|wait_on_page")

func blocked(command *exec.Cmd) bool {
	place, _ := os.ReadFile(fmt.Sprintf("/proc/%d/wchan", command.Process.Pid))
	return inFUSE.Match(place)
}

func awaitBlocked(n *node.Node, command *exec.Cmd) {
	n.T().Helper()
	n.Eventually(fmt.Sprint(command.Args, " waits on the mount"), func() bool { return blocked(command) })
}

func TestACallerThatWaitsForTheOriginCanBeKilled(t *testing.T) {
	inEachOutage(t, outages, func(_ *testing.T, n *node.Node, away node.Net) {
		// Each has a directory of its own, because the kernel queues changes to one directory.
		scripts := []string{
			"cat cold", "ls .", "stat cold", "mkdir made", "rm cold", "mv cold moved", "touch model.pt", "chmod 600 known",
			"dd if=known bs=1M skip=31", "flock known true", "truncate -s 1 known", "df .", "ln -s cold link",
		}
		for i := range scripts {
			n.Put(fmt.Sprint(i, "/cold"), 100)
			n.Put(fmt.Sprint(i, "/known"), 100)
		}
		n.Must(os.Truncate(n.BackingPath("8/known"), 32*node.MiB))
		n.Mount(shortTTL)
		n.Sh(n.Mnt, "for i in $(seq 0 $1); do head -c1 $i/known; done", fmt.Sprint(len(scripts)-1))

		n.Network(away)
		var commands []*exec.Cmd
		var calls []*call
		for i, script := range scripts {
			command := n.Command("sh", "-c", `cd "$0" && exec `+script, n.Path(fmt.Sprint(i)))
			commands, calls = append(commands, command), append(calls, start(n, command))
		}
		awaitOrigin(n, control.OriginDown)
		for i, command := range commands {
			n.Eventually(scripts[i]+" gets past its cd, and waits or ends", func() bool {
				return calls[i].ended() || !strings.HasPrefix(node.Processes()[command.Process.Pid], "sh ") && blocked(command)
			})
		}
		for _, command := range commands {
			_ = command.Process.Kill() // It may have needed only what was cached.
		}
		for i, c := range calls {
			n.Within(10*time.Second, scripts[i]+" dies", c.ended)
		}
	})
}

func TestAWriterThatWaitsForTheOriginCanBeKilled(t *testing.T) {
	inEachOutage(t, writersOutages, func(_ *testing.T, n *node.Node, away node.Net) {
		old := n.Put("model.pt", 100)
		n.Network(node.Net{"rtt_us": 2000})
		n.Mount()
		for _, name := range []string{"model.pt", "train.log"} {
			before := n.Network(nil)["write"]
			writer := n.Command("dd", "if=/dev/zero", "bs=1k", "of="+n.Path(name))
			writing := start(n, writer)
			n.Eventually("it writes", func() bool { return n.Network(nil)["write"] > before })
			n.Network(away)
			awaitOrigin(n, control.OriginDown)
			n.Must(writer.Process.Kill())
			n.Within(10*time.Second, "the writer of "+name+" dies", writing.ended)
			endOutage(n)
		}
		n.Eventually("the temporary file is removed", func() bool { return len(n.List(n.Backing)) == 2 })
		n.CheckHolds(n.BackingPath("model.pt"), string(old))
	})
}

// The kernel interrupts a call only once, so the SIGKILL that follows has to be noticed another way.
func TestAHandledSignalFailsNoCallAndAKillAfterItWorks(t *testing.T) {
	inEachOutage(t, outages, func(_ *testing.T, n *node.Node, away node.Net) {
		n.Put("doomed", 100)
		n.Put("spared", 100)
		n.Mount()
		n.Network(away)
		doomed, spared := n.Child(stubbornReader.Name, n.Path("doomed")), n.Child(stubbornReader.Name, n.Path("spared"))
		dying, reading := start(n, doomed), start(n, spared)
		for _, command := range []*exec.Cmd{doomed, spared} {
			awaitBlocked(n, command)
			n.Must(command.Process.Signal(unix.SIGTERM))
		}
		awaitOrigin(n, control.OriginDown)
		n.Must(doomed.Process.Kill())
		n.Within(10*time.Second, "the reader dies", dying.ended)
		endOutage(n)
		n.Must(reading.wait())
	})
}

func TestManyHungReadersBlockNoCachedReadAndTakeFewThreads(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		const readers = 1000
		cached, cold := n.Dataset("warm", 4, 2*node.MiB), n.Dataset("cold", readers, 10)
		n.Mount(shortTTL)
		n.Warm(cached...)
		_, err := os.Stat(n.Path("cold"))
		n.Must(err)

		n.Network(hung)
		var calls []*call
		for _, name := range cold {
			calls = append(calls, begin(n, func() error { _, err := os.ReadFile(n.Path(name)); return err }))
		}
		awaitOrigin(n, control.OriginDown)
		n.Must(begin(n, func() error { return n.Verify(cached...) }).wait())
		threads := len(n.List(fmt.Sprintf("/proc/%d/task", n.ServerPID())))
		expect(n, threads < readers/2, "the server has %d threads", threads)

		n.Network(healthy)
		for _, c := range calls {
			n.Must(c.wait())
		}
	})
}

// Read-ahead and the last close of a file share one small queue in the kernel.
func TestHungReadAheadBlocksNoCachedRead(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		cached, cold := n.Dataset("warm", 2, 2*node.MiB), n.Dataset("cold", 100, 0)
		for _, name := range cold {
			n.Must(os.Truncate(n.BackingPath(name), 16*node.MiB))
		}
		n.Mount(shortTTL)
		n.Warm(cached...)
		var files []*os.File
		for _, name := range cold {
			files = append(files, n.Open(n.Path(name), os.O_RDONLY))
		}
		n.Network(hung)
		for _, file := range files {
			begin(n, func() error { _, err := readAt(file, 8*node.MiB, node.MiB); return err })
		}
		awaitOrigin(n, control.OriginDown)
		n.Must(begin(n, func() error { return n.Verify(cached...) }).wait())
		n.Network(healthy)
	})
}

func TestAHungMountLeavesAnotherOfTheSameDaemonRunning(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("train", 300, 10)
		other := n.Neighbour()
		other.Cache = n.Cache
		n.Mount()
		other.Mount()
		expect(n, n.Status().Daemon.PID == other.Status().Daemon.PID, "two daemons serve one cache")
		n.CheckLists(n.Mnt, "train")

		n.Network(hung)
		for _, name := range names {
			begin(n, func() error { return n.Verify(name) })
		}
		awaitOrigin(n, control.OriginDown)
		other.Warm(names...)
		other.Sh(other.Mnt, "echo saved > model.pt; rm model.pt")
		expect(n, other.MountStatus().OriginState == control.OriginUp, "the other origin is down too")
		other.Unmount()
		other.Mount().Check(names[0])
		n.Network(healthy)
	})
}

func TestUnmountWorksDuringAnOutage(t *testing.T) {
	inEachOutage(t, outages, func(_ *testing.T, n *node.Node, away node.Net) {
		n.Put("file", 100)
		n.Mount(shortTTL)
		n.Warm("file")
		n.Network(away)
		n.Check("file")
		n.Unmount()
		expect(n, !node.Mounted(n.Mnt), "it is still mounted")
		n.WaitForNoProcesses()
		n.Network(healthy)
		n.Mount().Check("file")
	})
}
