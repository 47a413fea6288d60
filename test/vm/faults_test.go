//go:build vm

package vm

import (
	"fmt"
	"syscall"
	"testing"

	"stagefs/internal/service/control"
	"stagefs/test/load"
)

// stopNFS leaves every client call hanging. The function it returns starts the server again.
func (g *guest) stopNFS() (start func()) {
	g.sh(root, "rpc.nfsd 0")
	start = func() { g.sh(root, "rpc.nfsd 8") }
	g.Cleanup(func() {
		if g.Failed() {
			g.diagnose() // While it still hangs.
		}
		start()
	})
	return start
}

func (g *guest) awaitOrigin(state string) {
	g.Helper()
	g.eventually("the origin is "+state, func() bool { return g.status().Mounts[0].OriginState == state })
}

// replace signals one of stagefs's processes, and waits for its successor.
func (g *guest) replace(signal syscall.Signal, pid func() int) {
	g.Helper()
	var old int
	g.eventually("the process runs", func() bool {
		old = pid()
		return old > 0
	})
	g.must(syscall.Kill(old, signal))
	g.eventually("another process takes over", func() bool {
		now := pid()
		return now > 0 && now != old
	})
}

func (g *guest) daemonPID() int { return g.status().Daemon.PID }

// serverPID is the process that answers the first mount's FUSE requests.
func (g *guest) serverPID() int { return g.status().Mounts[0].ServerPID }

func TestAMountWithATTLServesCachedFilesWhileTheServerIsDown(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.dataset(100, mib, 5*mib)
		g.sh(owner, "stagefs mount --ttl 1s $ORIGIN $MOUNT")
		listing := g.sh(owner, "ls $MOUNT/data")
		g.checkDataset()
		g.sh(owner, "echo cold > $TRUTH/cold")

		start := g.stopNFS()
		g.checkDataset()
		g.expect(owner, "ls $MOUNT/data", listing)
		g.awaitOrigin(control.OriginDown)
		waiter := g.command(owner, "cmp", g.truth+"/cold", g.mount+"/cold")
		g.must(waiter.Start())
		g.expect(owner, "timeout -s KILL 2 cat $MOUNT/data/unknown || echo $?", "Killed\n137")
		start()
		g.must(waiter.Wait())
		g.awaitOrigin(control.OriginUp)
	})
}

// The lockers stay out: the client reclaims a lock only some time after the server is back.
func TestAJobOutlivesAServerRestartWithATakeoverInIt(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.dataset(100, mib, 3*mib, 5*mib)
		g.sh(owner, "stagefs mount $ORIGIN $MOUNT --cache-size 6M")
		job := g.startJob(load.Readers + ",appender,editor,saver,namer,orphan")
		for _, kill := range []bool{false, true} {
			start := g.stopNFS()
			g.awaitOrigin(control.OriginDown)
			if kill {
				g.replace(syscall.SIGKILL, g.serverPID)
			}
			start()
			job.Progress()
		}
		job.Finish()
		g.expectNoLeftovers()
	})
}

func TestKillingStagefssServerOrDaemonFailsNoCall(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.dataset(100, mib, 3*mib, 5*mib)
		g.sh(owner, "stagefs mount $ORIGIN $MOUNT --cache-size 6M")
		job := g.startJob()
		for _, victim := range []func() int{g.serverPID, g.daemonPID, g.serverPID} {
			for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM} {
				g.replace(signal, victim)
				job.Progress()
			}
		}
		job.Finish()
		g.expectNoLeftovers()
	})
}

func TestMappedReadersOutliveTheJobThatStartedTheDaemon(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.dataset(3*mib, 5*mib)
		var jobs [2]*load.Job
		for i := range jobs {
			jobs[i] = load.Start(g, g.command(owner, "stagefs", "run", g.origin, "--",
				"loadgen", gently, fmt.Sprint("-seed=", i), "-only=mapper,mapper,mapper,appender", g.origin, g.truth))
		}
		before := g.status()
		if len(before.Mounts) != 2 {
			g.Fatalf("the cache has %d mounts, want both jobs'", len(before.Mounts))
		}
		jobs[0].Finish()
		jobs[1].Progress()
		if g.status().Daemon.PID == before.Daemon.PID {
			g.Error("the first job's daemon outlived it")
		}
		jobs[1].Progress()
		jobs[1].Finish()
	})
}
