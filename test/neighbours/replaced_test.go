package neighbours

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// freezer describes one version of cgroups: where it may be mounted, and how a group is frozen.
type freezer struct {
	roots                []string
	control, on, off     string
	state, stateIsFrozen string
}

var freezers = map[string]freezer{
	"frozen in a version 1 cgroup": {[]string{"/sys/fs/cgroup/freezer"}, "freezer.state", "FROZEN", "THAWED", "freezer.state", "FROZEN"},
	"frozen in a version 2 cgroup": {[]string{"/sys/fs/cgroup/unified", "/sys/fs/cgroup"}, "cgroup.freeze", "1", "0", "cgroup.events", "frozen 1"},
}

// freeze puts processes into a new cgroup until the test ends, and freezes that.
func (f freezer) freeze(t *testing.T, n *node.Node, pids []int) (thaw func()) {
	at := slices.IndexFunc(f.roots, func(root string) bool { return n.Exists(root + "/cgroup.procs") })
	if at < 0 {
		t.Skip("that version of cgroups is not mounted")
	}
	group, err := os.MkdirTemp(f.roots[at], "stagefs-test-")
	if err != nil {
		t.Skip("cannot make a cgroup: ", err)
	}
	write := func(path, text string) error { return os.WriteFile(path, []byte(text), 0) }
	thaw = func() { n.Must(write(filepath.Join(group, f.control), f.off)) }
	t.Cleanup(func() {
		thaw()
		n.Eventually("the cgroup is removed", func() bool {
			for pid := range strings.FieldsSeq(string(n.Read(group + "/cgroup.procs"))) {
				_ = write(f.roots[at]+"/cgroup.procs", pid)
			}
			return os.Remove(group) == nil
		})
	})
	for _, pid := range pids {
		n.Must(write(group+"/cgroup.procs", strconv.Itoa(pid)))
	}
	n.Must(write(filepath.Join(group, f.control), f.on))
	n.Eventually("the job is frozen", func() bool { return strings.Contains(string(n.Read(filepath.Join(group, f.state))), f.stateIsFrozen) })
	return thaw
}

func TestAJobGetsItsScratchWhileTheOneWithTheDaemonIsSuspendedAndThatGoesOnAfterwards(t *testing.T) {
	for how, scratch := range map[string]string{"stopped": "40M:soft", "frozen in a version 1 cgroup": "40M", "frozen in a version 2 cgroup": "40M"} {
		t.Run(how, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				n.LoopDisk(96)
				n.Dataset("train", 20, 4*node.MiB)
				n.Settle()
				first := startJob(n, asUser, "--cache-size=80M")
				sums := first.do("sha1sum train/*")
				n.Eventually("the cache fills", func() bool { return userStatus(n).Cache.UsedBytes > 60*node.MiB })
				var resume func()
				if f, frozen := freezers[how]; frozen {
					resume = f.freeze(t, n, first.processes())
				} else {
					resume = n.Suspend(first.processes()...)
				}
				defer resume()

				second := startJob(n, asUser, "--scratch="+scratch)
				second.do(`head -c 36M /dev/zero >"$TMPDIR/t"`)
				successor := userStatus(n).Daemon.PID
				resume()
				equal(n, "what the resumed job reads", first.do("sha1sum train/*"), sums)
				n.Eventually("one daemon is left", func() bool { return slices.Equal(node.Running("daemon"), []int{successor}) })
				second.finish()
				first.finish()
				n.WaitForNoProcesses()
			})
		})
	}
}

func TestARunningMountReplacesADaemonThatStaysStopped(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("train", 2, node.MiB)
		stopped := n.Mount().Status().Daemon.PID
		n.Suspend(stopped)
		n.Within(40*time.Second, "another daemon runs", func() bool { return n.Status().Daemon.PID != stopped })
		n.Eventually("files are cached again", func() bool { return n.Fetched(func() { n.Check(names...) }) == 0 })
	})
}

func TestAStoppedKeeperHoldsUpNoWriterAndGetsItsOpenFilesWhenItWakes(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		keeper := n.Mount().MountStatus().KeeperPID
		resume := n.Suspend(keeper)
		for i := range 1000 {
			n.Must(os.WriteFile(n.Path(fmt.Sprint("file-", i)), nil, 0o644))
		}
		removed := n.Open(n.Path("removed"), os.O_RDWR|os.O_CREATE)
		n.Write(removed, "before ")
		n.Must(os.Remove(removed.Name()))
		resume()
		n.Eventually("the keeper holds the file", func() bool {
			return strings.Contains(n.Try("ls", "-l", fmt.Sprintf("/proc/%d/fd", keeper)).Stdout, n.Origin+"/removed")
		})
		n.Must(unix.Kill(n.ServerPID(), unix.SIGKILL))
		n.Write(removed, "after")
		n.DropPages(removed)
		text, err := io.ReadAll(io.NewSectionReader(removed, 0, 100))
		n.Must(err)
		equal(n, "the file", string(text), "before after")
	})
}

func TestAJobSeesEveryWriteFromItsFirstLookOnAndHearsOfNoneBefore(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const writes = 2000
		writer, idle := startJob(n, asUser), startJob(n, asUser, "--ttl=forever")
		server := userStatus(n).Mounts[1].ServerPID
		before := contextSwitches(server)
		writer.do(fmt.Sprintf("dd if=/dev/zero of=log bs=1 count=%d status=none", writes))
		if woken := contextSwitches(server) - before; woken > writes/2 {
			t.Errorf("the idle job's server was woken %d times", woken)
		}
		for i := range 5 {
			equal(n, "the size", idle.do("stat -c %s log"), strconv.Itoa(writes+i))
			writer.do("printf x >>log")
		}
	})
}

func contextSwitches(pid int) (sum int) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, path := range threads {
		status, _ := os.ReadFile(path)
		_, rest, _ := strings.Cut(string(status), "\nvoluntary_ctxt_switches:")
		var count int
		_, _ = fmt.Sscan(rest, &count)
		sum += count
	}
	return sum
}
