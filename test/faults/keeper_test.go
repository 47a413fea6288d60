package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/load"
	"stagefs/test/node"
)

// runJob starts loadgen under `stagefs run`, as a plain user.
func runJob(user *node.Node, seed int) *load.Job {
	user.T().Helper()
	return load.Start(user.T(), user.Command("stagefs", "run", user.Origin, "--cache-size=12M", "--scratch=8M", "--",
		"loadgen", fmt.Sprint("-seed=", seed), user.Origin, user.Backing))
}

func TestAJobOutlivesTheOneThatStartedItsDaemon(t *testing.T) {
	t.Parallel()
	for _, ending := range []string{"finishes", "is killed"} {
		t.Run(ending, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				user := n.As(node.User)
				n.Dataset("data", 6, 3*node.MiB)
				n.Settle()
				first := runJob(user, 1)
				family, daemon := node.Processes(), processes("daemon")
				second := runJob(user, 2)
				expect(n, len(daemon) == 1 && len(processes("daemon")) == 1, "the jobs do not share a daemon: %v", node.Processes())

				if ending == "finishes" {
					first.Finish()
					expect(n, node.Processes()[daemon[0]] == "", "the first job left its daemon running")
				} else {
					n.KillAll(family)
				}
				second.Progress()
				second.Progress()
				second.Finish()
				n.WaitForNoProcesses()
				user.Stagefs("clean")
				expectNothingLeft(n)
			})
		})
	}
}

func expectNothingLeft(n *node.Node) {
	n.T().Helper()
	left := n.Sh(n.Root, `find "$1" -name '.stagefs-*'; find "$2" -path '*/mounts/*'`, n.Backing, n.Cache)
	expect(n, left == "", "left behind:\n%s", left)
}

func TestScratchKeepsItsFilesAndItsLimitAcrossATakeover(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(64)
		const script = `cd $TMPDIR
			head -c 5M /dev/zero > kept
			exec 3> unlinked; head -c 5M /dev/zero >&3; rm unlinked
			for signal in KILL TERM KILL; do
				kill -$signal $(stagefs status --json . | python3 -c 'import json, sys; s = json.load(sys.stdin); print(s["mounts"][0]["server_pid"], s["daemon"]["pid"])')
				while ! stagefs status --json . | grep -q "\"takeovers\": *$((count + 1))"; do sleep 0.05; done
				count=$((count + 1))
			done
			cat /dev/zero > "$1/hog" 2> /dev/null || true
			head -c 5M /dev/zero > within
			if head -c 2M /dev/zero > beyond 2> /dev/null; then echo the limit is gone; fi
			cmp kept within`
		n.Need("python3")
		result := n.As(node.User).Stagefs("run", "--scratch=16M", "--", "sh", "-ec", script, "sh", n.Disk)
		expect(n, result.Stdout == "", "%s", result.Stdout)
		n.WaitForNoProcesses()
		expectNothingLeft(n)
	})
}

func TestAMountKeepsTheProgramThatItStartedWith(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Dataset("data", 4, 2*node.MiB)
		built, err := exec.LookPath("stagefs")
		n.Must(err)
		dir := n.UserDir("bin")
		program := filepath.Join(dir, "stagefs")
		n.Sh(dir, `cp "$1" stagefs`, built)
		started, err := os.Stat(program)
		n.Must(err)
		n.Settle()
		n.Exec(program, "mount", n.Origin, n.Mnt)
		job := load.On(n)

		n.Sh(dir, `cp "$1" new; mv new stagefs`, built)
		load.ReplaceDaemon(n, unix.SIGTERM)
		load.ReplaceServer(n, unix.SIGTERM)
		for _, pid := range []int{n.Status().Daemon.PID, n.ServerPID()} {
			running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
			n.Must(err)
			expect(n, os.SameFile(running, started), "process %d runs the program that was installed later", pid)
		}
		job.Progress()

		n.Must(os.Remove(program)) // Nor does removing the package end a mount.
		load.ReplaceBoth(n, unix.SIGKILL)
		job.Progress()
		job.Finish()
	})
}

func TestTheNextCommandClearsAMountWhoseKeeperWasKilledToo(t *testing.T) {
	t.Parallel()
	for _, next := range []string{"unmount", "mount"} {
		for name, uid := range map[string]int{"root": 0, "a user": node.User} {
			t.Run(next+" by "+name, func(t *testing.T) {
				node.Run(t, func(n *node.Node) {
					user := n.As(uid)
					user.Sh(n.Backing, "echo old > model.pt")
					user.Mount()
					saver := user.Command("sh", "-c", `exec > "$0"; echo half; exec sleep 600`, n.Path("model.pt"))
					saving := start(n, saver)
					n.Eventually("the save has begun", func() bool { return strings.Contains(n.Sh(n.Backing, "grep -r '' ."), "half") })
					n.KillAll(node.Processes())
					_ = saving.wait() // It was killed.
					n.WaitForNoProcesses()

					if next == "mount" {
						user.Mount()
						n.CheckLists(n.Backing, "model.pt")
						user.Sh(n.Mnt, "test $(cat model.pt) = old")
					}
					user.Unmount()
					expect(n, !node.Mounted(n.Mnt), "the dead mount is still there")
					n.WaitForNoProcesses()
					expectNothingLeft(n)
					n.CheckHolds(n.BackingPath("model.pt"), "old\n")
				})
			})
		}
	}
}

func TestTheEpilogClearsAJobWhoseKeeperWasKilledToo(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		user := n.As(node.User)
		for name, value := range map[string]string{"ID": "7", "USER": "bin", "UID": "2", "GID": "2"} {
			t.Setenv("SLURM_JOB_"+name, value)
		}
		n.Stagefs("prolog", n.Origin, "--scratch=8M")
		start(n, user.Command("sh", "-c", `exec > "$0"; echo half; exec sleep 600`, "/run/stagefs/7"+n.Origin+"/model.pt"))
		n.Eventually("the save has written", func() bool { return n.Sh(n.Backing, "find . -type f -size +0") != "" })
		n.KillAll(node.Processes())
		n.WaitForNoProcesses()

		n.Stagefs("epilog")
		expect(n, !strings.Contains(string(n.Read("/proc/self/mounts")), "fuse.stagefs"), "a dead mount is still there")
		n.CheckLists(n.Backing, ".model.pt.partial")
		expectNothingLeft(n)
	})
}

// With no keeper nobody would restart the server, but until it dies there is no reason to fail a job.
func TestAMountOutlivesItsKeeperAlone(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Dataset("data", 4, 2*node.MiB)
		n.Mount()
		job := load.On(n)
		n.Must(unix.Kill(processes("keeper")[0], unix.SIGKILL))
		n.Eventually("the keeper is gone", func() bool { return len(processes("keeper")) == 0 })
		job.Progress()
		job.Finish()
		n.Stop()
		expectNothingLeft(n)
	})
}

func TestMountsThatStartTogetherShareOneDaemon(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("file", 100)
		var views []*node.Node
		var mounting []*call
		for _, name := range strings.Fields("a b c d e f") {
			view := n.At(name)
			views, mounting = append(views, view), append(mounting, start(n, n.Command("stagefs", "mount", n.Origin, view.Mnt)))
		}
		for _, c := range mounting {
			n.Must(c.wait())
		}
		for range 3 {
			for _, view := range views {
				view.Check("file")
			}
			mounts := len(n.StatusOf(views[0].Mnt).Mounts)
			expect(n, mounts == len(views), "the daemon serves %d of %d mounts", mounts, len(views))
			n.Eventually("one daemon is left", func() bool { return len(processes("daemon")) == 1 })
			load.ReplaceDaemon(views[0], unix.SIGKILL)
		}
	})
}
