//go:build vm

package vm

import (
	"fmt"
	"syscall"
	"testing"

	"stagefs/internal/control"
	"stagefs/test/load"
)

// stopServer leaves every client call hanging. The function it returns starts the server again.
func (g *guest) stopServer() (start func()) {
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

func (g *guest) replaceDaemon(signal syscall.Signal) {
	g.Helper()
	old := g.status().Daemon.PID
	g.must(syscall.Kill(old, signal))
	g.eventually("another daemon serves", func() bool { return g.status().Daemon.PID != old })
}

func TestCachedFilesAreServedWhileTheServerIsDown(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.dataset(100, mib, 5*mib)
		g.sh(owner, "stagefs mount $ORIGIN $MOUNT")
		listing := g.sh(owner, "ls $MOUNT/data")
		g.checkDataset()
		g.sh(owner, "echo cold > $TRUTH/cold")

		start := g.stopServer()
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
func TestAJobOutlivesAServerRestartWithADaemonKillInIt(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.dataset(100, mib, 3*mib, 5*mib)
		g.sh(owner, "stagefs mount $ORIGIN $MOUNT --cache-size 6M")
		job := g.startJob(load.Readers + ",appender,editor,saver,namer,orphan")
		for _, kill := range []bool{false, true} {
			start := g.stopServer()
			g.awaitOrigin(control.OriginDown)
			if kill {
				g.replaceDaemon(syscall.SIGKILL)
			}
			start()
			job.Progress()
		}
		job.Finish()
		g.expectNoLeftovers()
	})
}

func TestKillingTheDaemonFailsNoCall(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.dataset(100, mib, 3*mib, 5*mib)
		g.sh(owner, "stagefs mount $ORIGIN $MOUNT --cache-size 6M")
		job := g.startJob()
		for range 3 {
			for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM} {
				g.replaceDaemon(signal)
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
			g.Fatalf("the daemon serves %d mounts, want both jobs'", len(before.Mounts))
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
