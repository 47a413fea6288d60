//go:build cluster

package cluster

import (
	"fmt"
	"os"
	"testing"
	"time"

	"stagefs/test/node"
)

func TestAContainerWithItsDefaultBindsStaysOnTheCache(t *testing.T) {
	onCluster(t, "origins = ['ORIGIN:ro']\ncache-size = '256M'", func(c *cluster) {
		want := sum(c.Put("train/shard", 4*node.MiB))
		c.Must(os.Chown(c.Backing+"/train", node.User, node.User))
		c.Settle()
		// The user's own home is /bin, which would hide the image's.
		container := ` apptainer exec --home "$HOME" ` + c.Image() + ` /bin/sh -ec 'sha256sum "$0/train/shard"; ! touch "$0/train/made"' "$1"; `
		c.submit(node.User, `cat "$STAGEFS_ROOT$1/train/shard" >/dev/null`, "--nodelist=n1").ends("COMPLETED")
		fetched := c.Fetched(func() {
			script := container + `cd "$1/train"; srun` + container + `stagefs run --` + container + `eval "$(stagefs env)";` + container
			c.expect(c.submit(node.User, script, "--nodelist=n1").ends("COMPLETED"), want, 4)
		})
		if fetched != 0 {
			t.Errorf("the containers fetched %d bytes", fetched)
		}
	})
}

func TestEachComponentOfAHeterogeneousJobHasItsMountsAndScratch(t *testing.T) {
	onCluster(t, withHooks, func(c *cluster) {
		want := sum(c.Put("shard", node.MiB))
		const task = ` sh -ec 'cp "$STAGEFS_ROOT$0/shard" "$TMPDIR"; sha256sum "$TMPDIR/shard"; echo "$APPTAINER_BINDPATH"' "$1"; `
		output := c.submit(node.User, "srun --het-group=1"+task+"srun --het-group=0,1"+task, "--nodelist=n1", ":", "--nodelist=n2").ends("COMPLETED")
		for id, tasks := range map[int]int{1: 1, 2: 2} {
			root := fmt.Sprint("/run/stagefs/", id)
			c.expect(output, want+"  "+root+"/.scratch/shard", tasks)
			c.expect(output, root+c.Origin+":", tasks)
		}
	})
}

func TestTheNextJobClearsWhatAMissedEpilogLeftAndSparesAnIdleAllocation(t *testing.T) {
	onCluster(t, withHooks, func(c *cluster) {
		want := sum(c.Put("shard", node.MiB))
		const epilog = "/run/slurm/hooks/epilog"
		shipped := c.Read(epilog)
		c.Must(os.WriteFile(epilog, []byte("#!/bin/sh\n"), 0o755))
		missed := c.submit(node.User, "true", "--nodelist=n2")
		missed.ends("COMPLETED")
		c.Must(os.WriteFile(epilog, shipped, 0o755))
		idle := c.submit(node.User, `pause; srun sha256sum "$STAGEFS_ROOT$1/shard"`, "--nodes=2").await("paused")

		jobs := fmt.Sprint("/proc/", c.slurmds[1], "/root/run/stagefs/")
		c.Eventually("the idle node has had its prolog", func() bool { return c.Exists(jobs + idle.id + "/.scratch") })
		c.Within(time.Minute, "the job without an epilog is cleared", func() bool {
			for _, id := range []string{missed.id, idle.id} {
				_ = os.Chtimes(jobs+id+"/.manifest", time.Time{}, time.Now().Add(-time.Hour))
			}
			c.submit(node.OtherUser, "true", "--nodelist=n2").ends("COMPLETED")
			return !c.Exists(jobs + missed.id)
		})
		c.expect(idle.resume().ends("COMPLETED"), want, 2)
	})
}
