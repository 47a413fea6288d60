package neighbours

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"stagefs/test/node"
)

func awaitLog(n *node.Node, phrase string) {
	n.T().Helper()
	n.Eventually("the log has "+phrase, func() bool { return strings.Contains(n.Log(), phrase) })
}

func TestAJobStartsReadsWritesAndEndsWhileTheOneWithTheDaemonIsSuspended(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		putText(n, "shard", "data")
		n.Settle()
		first, second := startJob(n, asUser), startJob(n, asUser)
		resume := n.Suspend(first.processes()...)
		// With a wait for the daemon in each of these, the test would run out of time.
		const script = `for i in $(seq 300); do echo $i >>log; done; echo new >model.pt; cat shard; echo`
		equal(n, "a running job reads", second.do(script), "data")
		second.finish()
		equal(n, "a new job reads", n.Succeed(run(n, asUser, script+`; echo x >"$TMPDIR/t"`, "--scratch=8M")).Stdout, "data\n")
		resume()
		equal(n, "the resumed job counts", first.do("wc -l <log"), "600")
		first.finish()
		n.WaitForNoProcesses()
	})
}

func TestJobsSeeEachOthersChangesAtOnceAndASuspendedOneWhenItWakes(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		putText(n, "file", "one\n")
		n.Settle()
		writer, reader := startJob(n, asUser), startJob(n, asUser, "--ttl=forever")
		const look = "cat file; ls"
		equal(n, "at first", reader.do(look+"; test ! -e made"), "one\nfile")
		writer.do("echo two >file; touch made")
		equal(n, "after a change", reader.do(look+"; test -e made"), "two\nfile\nmade")

		resume := n.Suspend(reader.processes()...)
		writer.do("for i in $(seq 300); do echo $i >file; done; mv made moved")
		resume()
		n.Eventually("the resumed job sees the changes", func() bool { return reader.do(look) == "300\nfile\nmoved" })
	})
}

func TestAJobThatSleepsThroughAChangeOfDaemonSeesWhatChangedMeanwhile(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		putText(n, "file", "one\n")
		n.Settle()
		first, reader := startJob(n, asUser), startJob(n, asUser, "--ttl=forever")
		equal(n, "at first", reader.do("cat file; ls"), "one\nfile")
		resume := n.Suspend(reader.processes()...)
		first.finish()
		n.Succeed(run(n, asUser, "echo two >file; touch made"))
		resume()
		n.Eventually("the resumed job sees the changes", func() bool { return reader.do("cat file; ls") == "two\nfile\nmade" })
	})
}

func TestStatusListsEveryJobWhileOneIsSuspended(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		first, second := startJob(n, asUser), startJob(n, asUser)
		before := userStatus(n)
		equal(n, "mounts", len(before.Mounts), 2)
		for i, j := range []*job{first, second} {
			equal(n, "the server is the job's", slices.Contains(j.processes(), before.Mounts[i].ServerPID), true)
		}

		resume := n.Suspend(second.processes()...)
		status := userStatus(n)
		equal(n, "mounts beside a suspended job", len(status.Mounts), 2)
		equal(n, "which are silent", fmt.Sprint(status.Mounts[0].Silent, status.Mounts[1].Silent), "false true")
		resume()

		n.Suspend(before.Daemon.PID)
		status = userStatus(n)
		equal(n, "mounts beside a stopped daemon", len(status.Mounts), 2)
		equal(n, "the daemon", status.Daemon.PID, before.Daemon.PID)
		equal(n, "the fault says why", strings.Contains(status.Cache.Fault, "stopped"), true)
		equal(n, "the exit code of clean", n.As(node.User).Try("stagefs", "clean").Code, 1)
		second.do("stagefs status . >/dev/null")
	})
}

func TestAJobsEndLeavesItsNeighboursServerAlone(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("shard", 2*node.MiB)
		n.Settle()
		first, second := startJob(n, asUser), startJob(n, asUser)
		second.do("cat shard >/dev/null")
		before := userStatus(n)
		first.finish()
		after := userStatus(n)
		equal(n, "the daemon has moved", slices.Contains(second.processes(), after.Daemon.PID), true)
		equal(n, "the server", after.Mounts[0].ServerPID, before.Mounts[1].ServerPID)
		equal(n, "takeovers", after.Mounts[0].Takeovers, 0)
		equal(n, "bytes fetched again", n.Fetched(func() { n.Succeed(run(n, asUser, "cat shard >/dev/null")) }), 0)
	})
}

// bytesRead counts what the processes have read by any system call, FUSE requests included.
func bytesRead(n *node.Node, pids []int) (sum int) {
	for _, pid := range pids {
		count, err := strconv.Atoi(strings.Fields(string(n.Read(fmt.Sprintf("/proc/%d/io", pid))))[1])
		n.Must(err)
		sum += count
	}
	return sum
}

func TestAJobsDataPassesThroughNoOtherJobsProcesses(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const size = 32 * node.MiB
		n.Put("shard", size)
		n.Settle()
		neighbour := startJob(n, asUser).processes()
		before := bytesRead(n, neighbour)
		n.Succeed(run(n, asUser, "cat shard >copy; dd if=shard of=/dev/null bs=64k iflag=direct status=none"))
		if read := bytesRead(n, neighbour) - before; read > size/16 {
			t.Errorf("the idle job's processes read %d bytes", read)
		}
	})
}
