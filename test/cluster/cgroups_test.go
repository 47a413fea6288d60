//go:build cluster && vm

package cluster

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

const cgroupPlugins = `ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=512
PrologFlags=Alloc,Contain
FirstJobId=%d
`

const cgroupConf = `CgroupPlugin=cgroup/%s
CgroupAutomount=no
IgnoreSystemd=yes
ConstrainRAMSpace=yes
ConstrainSwapSpace=yes
`

// cgroupVersion is "v1" or "v2" in the guest of test/vm, whose first process has mounted them, and empty elsewhere.
func cgroupVersion() string { return os.Getenv("GUEST_CGROUPS") }

// onConfinedNode is onCluster with one node and Slurm's cgroup plugins.
// They write to the root of the kernel's hierarchies, which no sandbox hides, so they need a kernel of their own.
func onConfinedNode(t *testing.T, settings string, body func(c *cluster)) {
	t.Helper()
	if cgroupVersion() == "" {
		t.Fatal("this test changes the machine's cgroups, so it runs only in a guest: use make test-cluster-vm")
	}
	byCgroups := tracking{
		// A failed test leaves its jobs' cgroups, in which Slurm could not start another job of that number.
		slurmConf:  fmt.Sprintf(cgroupPlugins, 1+rand.IntN(1_000_000)),
		cgroupConf: fmt.Sprintf(cgroupConf, cgroupVersion()),
		pause:      time.Second,
	}
	onTrackedCluster(t, byCgroups, 1, settings, body)
}

// status is what a user sees on the first node.
func (c *cluster) status(uid int) (status control.Status) {
	c.T().Helper()
	id := fmt.Sprint(uid)
	output := c.Exec("nsenter", fmt.Sprint("--target=", c.slurmds[0]), "--mount", "--uts", "--setuid="+id, "--setgid="+id, "stagefs", "status", "--json")
	c.Must(json.Unmarshal([]byte(output.Stdout), &status))
	return status
}

// contains reports whether Slurm tracks the process as one of the job's.
func (b *batch) contains(pid int) bool {
	groups := b.Read(fmt.Sprint("/proc/", pid, "/cgroup"))
	return strings.Contains(string(groups), "/job_"+b.id+"/")
}

func (b *batch) expectToContainTheDaemon() {
	b.T().Helper()
	b.Eventually("the daemon is in job "+b.id, func() bool { return b.contains(b.status(node.User).Daemon.PID) })
}

// suspend returns when the freezer holds the job.
func (b *batch) suspend() {
	b.T().Helper()
	b.Exec("scontrol", "suspend", b.id)
	frozen := "grep -x FROZEN freezer/slurm*/uid_*/job_$1/step_batch/freezer.state"
	if cgroupVersion() == "v2" {
		frozen = "grep -x 'frozen 1' system.slice/*.scope/job_$1/step_batch/user/cgroup.events"
	}
	b.Eventually("the job is frozen", func() bool { return b.Try("sh", "-c", "cd /sys/fs/cgroup; "+frozen, "sh", b.id).Code == 0 })
}

// underRun makes a batch script that runs script under `stagefs run`, in the origin and with `pause`.
func underRun(flags, script string) string {
	return `exec stagefs run "$1" ` + flags + ` -- sh -ec "$(grep '^pause()' "$0")"'; cd "$0"; ` + script + `' "$1"`
}

func TestUnderCgroupsAJobGoesOnWhenSlurmKillsTheJobThatHasItsDaemon(t *testing.T) {
	for state, end := range map[string]func(b *batch){
		"COMPLETED": func(b *batch) { b.resume() },
		"CANCELLED": func(b *batch) { b.Exec("scancel", b.id) },
	} {
		t.Run(state, func(t *testing.T) {
			onConfinedNode(t, withoutHooks, func(c *cluster) {
				warm, cold := sum(c.Put("warm", 8*node.MiB)), sum(c.Put("cold", 8*node.MiB))
				c.Settle()
				// This mount's processes have left the job's family, so only the cgroup finds them.
				first := c.submit(node.User, `stagefs mount "$1" `+c.Mnt+`; pause`).await("paused")
				second := c.submit(node.User, underRun("--scratch 16M", `cp warm "$TMPDIR"; exec 3<warm; pause
			sha256sum - cold "$TMPDIR/warm" <&3; echo saved >model.pt`)).await("paused")
				first.expectToContainTheDaemon()
				end(first)
				first.ends(state)
				second.expectToContainTheDaemon()

				output := second.resume().ends("COMPLETED")
				c.expect(output, warm, 2)
				c.expect(output, cold, 1)
				c.expect(string(c.Read(c.BackingPath("model.pt"))), "saved", 1)
				fetched := c.Fetched(func() {
					script := "stagefs unmount " + c.Mnt + "; " + underRun("", "sha256sum cold")
					c.expect(c.submit(node.User, script).ends("COMPLETED"), cold, 1)
				})
				if fetched != 0 {
					t.Errorf("the next job fetched %d bytes that were read under the new daemon", fetched)
				}
			})
		})
	}
}

func TestUnderCgroupsAJobRunsBesideOneThatSlurmHasFrozenInTheMiddleOfASave(t *testing.T) {
	for name, form := range map[string]struct{ settings, first, second string }{
		"run":   {withoutHooks, underRun("", saveAroundAPause), underRun("--scratch 16M", workBeside)},
		"hooks": {withHooks, `cd "$STAGEFS_ROOT$1"; ` + saveAroundAPause, `cd "$STAGEFS_ROOT$1"; ` + workBeside},
	} {
		t.Run(name, func(t *testing.T) {
			onConfinedNode(t, form.settings, func(c *cluster) {
				want := sum(c.Put("shard", 8*node.MiB))
				c.Sh(c.Backing, "echo old | tee log >model.pt; chown 2:2 log model.pt")
				c.Touched()
				c.Settle()
				first := c.submit(node.User, form.first).await("paused")
				first.suspend()
				c.expect(c.submit(node.User, form.second).ends("COMPLETED"), want, 1)
				c.expect(string(c.Read(c.BackingPath("model.pt"))), "old\n", 1)

				c.Exec("scontrol", "resume", first.id)
				c.expect(first.resume().ends("COMPLETED"), want, 2)
				c.expect(c.Sh(c.Backing, "echo $(ls -A; cat model.pt log)"), "log model.pt shard before after old beside resumed\n", 1)
			})
		})
	}
}

const (
	saveAroundAPause = `sha256sum shard; cat log; exec 3>model.pt; echo before >&3; pause
		echo after >&3; exec 3>&-; echo resumed >>log; sha256sum shard`
	workBeside = `cp shard "$TMPDIR"; sha256sum "$TMPDIR/shard"; echo beside >>log`
)

// The job fetches, copies, saves and stages out one file, and so writes twice its limit. All of stagefs is in its cgroup.
func TestUnderCgroupsAJobMovesMoreDataThanItsMemoryLimit(t *testing.T) {
	onConfinedNode(t, "cache-size = '512M'", func(c *cluster) {
		c.Put("shard", 96*node.MiB)
		want := strings.TrimSpace(c.Sh(c.Backing, "cksum <shard")) // SHA-256 is slow under emulation.
		c.Settle()
		script := underRun(`--scratch 128M --stage-out "$1/out"`,
			`cp shard "$TMPDIR/copy"; cp "$TMPDIR/copy" model.pt; cp shard "$STAGEFS_OUT/copy"; cksum shard`)
		output := c.submit(node.User, script, "--mem=192M").ends("COMPLETED")
		c.expect(output+c.Sh(c.Backing, "cksum model.pt out/copy"), want, 3)
		c.expect(output, "staged out 1 file", 1)
		c.expect(output, "oom", 0)
	})
}

func TestUnderCgroupsAProgramThatExceedsTheMemoryLimitKeepsItsOldCheckpointAndItsOutputs(t *testing.T) {
	onConfinedNode(t, withoutHooks, func(c *cluster) {
		c.Sh(c.Backing, "echo good >model.pt; chown 2:2 model.pt")
		c.Touched()
		// tail keeps all of a line in memory, and this line has no end.
		script := underRun(`--stage-out "$1/out"`, `echo result >"$STAGEFS_OUT/table"; exec 3>model.pt 4>"$STAGEFS_OUT/log"
			echo half >&3; echo running >&4; exec tail /dev/zero`)
		output := c.submit(node.User, script, "--mem=256M").ends("OUT_OF_MEMORY")
		c.expect(output, "staged out 2 files", 1)
		c.expect(c.Sh(c.Backing, "cat model.pt out/table out/log"), "good\nresult\nrunning\n", 1)
	})
}

func TestUnderCgroupsTheHooksMountsOutliveStepsThatEndAreKilledOrRunOutOfMemory(t *testing.T) {
	onConfinedNode(t, withHooks, func(c *cluster) {
		want := sum(c.Put("shard", 8*node.MiB))
		c.Settle()
		job := c.submit(node.User, `srun cp "$STAGEFS_ROOT$1/shard" "$TMPDIR"
			srun sh -c 'exec <"$STAGEFS_ROOT$0/shard"; scancel --signal=KILL $SLURM_JOB_ID.$SLURM_STEP_ID; sleep 600' "$1" || echo step failed
			srun --mem=64M sh -c 'exec 3<"$STAGEFS_ROOT$0/shard"; exec tail /dev/zero' "$1" || echo step failed
			pause; srun sha256sum "$STAGEFS_ROOT$1/shard" "$TMPDIR/shard"`).await("paused")
		c.expect(job.output(), "step failed", 2)
		status := c.status(0)
		if len(status.Mounts) != 2 {
			t.Errorf("the node has %d mounts, not the origin and the scratch", len(status.Mounts))
		}
		for _, mount := range status.Mounts {
			if mount.Takeovers != 0 || job.contains(mount.ServerPID) || job.contains(status.Daemon.PID) {
				t.Errorf("%s has had %d takeovers, or a process in the job's cgroup", mount.Point, mount.Takeovers)
			}
		}
		if fetched := c.Fetched(func() { c.expect(job.resume().ends("COMPLETED"), want, 2) }); fetched != 0 {
			t.Errorf("the last step fetched %d bytes", fetched)
		}
	})
}
