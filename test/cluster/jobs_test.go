//go:build cluster

package cluster

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	"stagefs/test/node"
)

const (
	withHooks    = "origins = ['ORIGIN']\nscratch = '32M'\ncache-size = '256M'"
	withoutHooks = "cache-size = '256M'" // They run, and have nothing to mount.
)

func sum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (c *cluster) expect(output, phrase string, times int) {
	c.T().Helper()
	if got := strings.Count(output, phrase); got != times {
		c.T().Errorf("%q is there %d times, not %d:\n%s", phrase, got, times, output)
	}
}

func TestAPrefetchFannedOutWithSrunWarmsBothNodes(t *testing.T) {
	onCluster(t, withHooks, func(c *cluster) {
		want := sum(c.Put("train/shard", 16*node.MiB))
		c.Settle()
		job := c.submit(node.User, `srun --ntasks-per-node=1 stagefs prefetch "$STAGEFS_ROOT$1/train"
			srun stagefs status --json "$STAGEFS_ROOT$1/train"; pause
			srun sh -ec 'cp "$STAGEFS_ROOT$0/train/shard" "$TMPDIR"; sha256sum "$TMPDIR/shard"' "$1"`, "--nodes=2").await("paused")
		c.expect(job.output(), fmt.Sprint(`"cached_bytes": `, 16*node.MiB), 2)
		if again := c.Fetched(func() { c.expect(job.resume().ends("COMPLETED"), want+"  /run/stagefs/"+job.id+"/.scratch/shard", 2) }); again != 0 {
			t.Errorf("%d bytes were fetched after the prefetch", again)
		}
	})
}

func TestTwoUsersJobsShareTheCacheAndNothingElse(t *testing.T) {
	onCluster(t, withHooks, func(c *cluster) {
		public, private := sum(c.Put("public", 8*node.MiB)), sum(c.Put("private", node.MiB))
		c.Sh(c.Backing, "chown 2:2 private; chmod 600 private")
		c.Network(node.Net{"squash_root": 1})
		c.Touched()
		c.Settle()
		first := c.submit(node.User, `cd "$STAGEFS_ROOT$1"; sha256sum public private; echo secret >"$TMPDIR/t"; pause
			sha256sum private; echo done >result.pt`, "--nodelist=n1").await("paused")
		var output string
		fetched := c.Fetched(func() {
			output = c.submit(node.OtherUser, `theirs=/run/stagefs/`+first.id+`; cd "$STAGEFS_ROOT$1"; sha256sum public
				! sha256sum private "$theirs$1/public" "$theirs/.scratch/t"`, "--nodelist=n1").ends("COMPLETED")
		})
		c.expect(output, public, 1)
		c.expect(output, "Permission denied", 3)
		if fetched != 0 {
			t.Errorf("the second user fetched %d bytes", fetched)
		}
		c.expect(first.resume().ends("COMPLETED"), private, 2)
		c.expect(c.Sh(c.Backing, "stat -c 'owner %u' result.pt"), "owner 2", 1)
	})
}

func TestScancelKeepsTheOldCheckpointAndLeavesNothing(t *testing.T) {
	onCluster(t, withHooks, func(c *cluster) {
		for _, name := range []string{"hook.pt", "run.pt"} {
			c.PutBytes(name, []byte("good"))
			c.Must(os.Chown(c.Backing+"/"+name, node.User, node.User))
		}
		const save = `sh -ec 'cd "$TMPDIR"; echo x >t; exec 3>"$STAGEFS_ROOT$0"; echo half >&3; echo saving; exec sleep 600'`
		for _, job := range []*batch{
			c.submit(node.User, `srun --nodes=1 --ntasks=1 `+save+` "$1/hook.pt"`, "--nodes=2"),
			c.submit(node.User, `srun stagefs run "$1" -- `+save+` "$1/run.pt"`),
		} {
			c.Exec("scancel", job.await("saving").id)
			job.ends("CANCELLED")
		}
		c.expect(c.Sh(c.Backing, "ls -A; cat *"), "hook.pt\nrun.pt\ngoodgood", 1)
		c.expect(strings.Join(c.List(c.Backing), " "), ".stagefs", 0)
	})
}

func TestSlurmsSignalsReachTheCommandOnceAndItSavesAfterSIGTERM(t *testing.T) {
	onCluster(t, withoutHooks, func(c *cluster) {
		c.Need("python3")
		const trainer = `/usr/bin/env python3 -uc 'if True:
			import signal, sys
			wanted = {signal.SIGUSR1, signal.SIGTERM}
			signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
			print("training")
			while signal.sigwait(wanted) == signal.SIGUSR1:
				print("got USR1")
			with open(sys.argv[1], "w") as file:
				file.write("saved")'`
		for name, how := range map[string]struct{ launch, scope string }{
			"batch": {"exec", "--batch"}, "full": {"exec", "--full"}, "step": {"srun", "--quiet"},
		} {
			job := c.submit(node.User, how.launch+` stagefs run "$1" -- `+trainer+` "$1/`+name+`.pt"`).await("training")
			c.Exec("scancel", "--signal=USR1", how.scope, job.id)
			c.Exec("scancel", job.await("got USR1").id)
			c.expect(job.ends("CANCELLED"), "got USR1", 1)
			c.expect(string(c.Read(c.Backing+"/"+name+".pt")), "saved", 1)
		}
	})
}

func TestRunUnderSrunSharesEachNodesCacheBetweenTasks(t *testing.T) {
	onCluster(t, withoutHooks, func(c *cluster) {
		want := sum(c.Put("shard", 16*node.MiB))
		c.Settle()
		var output string
		fetched := c.Fetched(func() {
			output = c.submit(node.User, `! stagefs run "$1" -- srun true
				srun stagefs run "$1:ro" --scratch 8M -- sha256sum "$1/shard"`, "--nodes=2", "--ntasks-per-node=3").ends("COMPLETED")
		})
		c.expect(output, "srun stagefs run", 1)
		c.expect(output, want, 6)
		c.expect(output, "warning", 0)
		if fetched >= 4*16*node.MiB {
			t.Errorf("six tasks on two nodes fetched %d bytes", fetched)
		}
	})
}

func TestAHungOriginOrBrokenSettingsDrainNoNode(t *testing.T) {
	onCluster(t, withHooks, func(c *cluster) {
		want := sum(c.Put("shard", node.MiB))
		const read = `pause; sha256sum "$STAGEFS_ROOT$1/shard"`
		c.Network(node.Net{"stall": 1})
		job := c.submit(node.User, read, "--nodes=2").await("paused")
		c.Network(node.Net{"stall": 0})
		c.expect(job.resume().ends("COMPLETED"), want, 1)

		c.Must(os.WriteFile("/etc/stagefs.toml", []byte("not [ toml"), 0o644))
		c.expect(c.submit(node.User, read, "--nodes=2").resume().ends("COMPLETED"), want, 1)
	})
}

func TestContainersReadThroughBindsAndThroughFusemount(t *testing.T) {
	onCluster(t, withHooks, func(c *cluster) {
		want := sum(c.Put("shard", 8*node.MiB))
		exec := "apptainer exec --cleanenv --containall --no-home "
		inside := c.Image() + ` /bin/sh -ec 'sha256sum "$0/shard"; test "$TMPDIR" != /tmp; cp "$0/shard" "$TMPDIR"' "$1"`
		c.Settle()
		for name, script := range map[string]string{
			"the prolog's binds": exec + inside,
			"run's binds":        `unset APPTAINER_BINDPATH SINGULARITY_BINDPATH; SLURM_JOB_ID= SLURM_JOBID= stagefs run "$1:ro" -- ` + exec + inside,
			"--fusemount":        exec + `--fusemount "host:stagefs mount $1 /data" ` + c.Image() + ` /bin/sh -c 'sha256sum /data/shard'`,
		} {
			read := func() { c.expect(c.submit(node.User, script, "--nodelist=n2").ends("COMPLETED"), want, 1) }
			read()
			if fetched := c.Fetched(read); fetched != 0 {
				t.Errorf("with %s, a second container fetched %d bytes", name, fetched)
			}
		}
	})
}

func TestOddTextInABindListSurvivesTheTaskPrologAndAShellsEval(t *testing.T) {
	onCluster(t, withHooks, func(c *cluster) {
		const theirs = `/opt/it's $(echo run) "x"`
		c.Must(os.Setenv("APPTAINER_BINDPATH", theirs))
		output := c.submit(node.User, `cd /; srun sh -ec 'printenv APPTAINER_BINDPATH; eval "$(stagefs env)"; printenv APPTAINER_BINDPATH'`).ends("COMPLETED")
		root := "/run/stagefs/1"
		c.expect(output, strings.Join([]string{theirs, root, root + c.Origin + ":" + c.Origin, root + "/.scratch\n"}, ","), 2)
	})
}
