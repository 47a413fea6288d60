package cli

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

// beginSave leaves a process in the middle of an atomic save.
func beginSave(n *node.Node) (pid int) {
	n.Sh(n.Backing, "printf old > model.pt")
	writer := n.Command("sh", "-c", `exec 3>"$0"; printf new >&3; exec sleep 1000`, n.Path("model.pt"))
	n.Must(writer.Start())
	n.Eventually("the save has begun", func() bool { return n.MountStatus().WrittenBytes > 0 })
	return writer.Process.Pid
}

func expectOldFileAlone(n *node.Node) {
	n.T().Helper()
	if names, text := n.List(n.Backing), n.Read(n.Backing+"/model.pt"); !slices.Equal(names, args("model.pt")) || string(text) != "old" {
		n.T().Errorf("the origin holds %q, and model.pt is %q", names, text)
	}
}

func TestUnmountingNothingSucceedsAndLeavesOtherMountsAlone(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		for _, path := range args(n.Mnt, "nowhere", n.Origin) {
			n.Stagefs("unmount", path)
		}
		if !node.Mounted(n.Origin) {
			t.Error("the origin was unmounted")
		}
		n.Mount()
		expect(n, 1, args("unmount", n.Path("sub")), "inside the mount on "+n.Mnt)
	})
}

func TestUnmountReturnsOnceTheMountsDirectoryAndProcessesAreGone(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		for range 3 {
			n.Mount().Unmount()
			if left := n.List(n.Cache + "/mounts"); len(left) > 0 || len(node.Processes()) > 0 {
				t.Errorf("left: %q %v", left, node.Processes())
			}
		}
		expectNothingLeft(n)
	})
}

func TestUnmountingABindOfAMountLeavesTheMountWorking(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.PutBytes("file", []byte("data"))
		bind := n.Mount().At("bind")
		n.Must(unix.Mount(n.Mnt, bind.Mnt, "", unix.MS_BIND, ""))
		bind.Unmount()
		expectServed(n)
		n.Unmount()
		expectNothingLeft(n)
	})
}

func TestABusyMountNeedsForceWhichKeepsTheOldCheckpoint(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		writer := beginSave(n.Mount())
		expect(n, 1, args("unmount", n.Mnt), n.Mnt, "busy", "--force")
		n.Stagefs("unmount", n.Mnt, "--force")
		kill(n, writer)
		expectNothingLeft(n)
		expectOldFileAlone(n)
	})
}

func TestADeadMountAndItsLeftoversAreClearedByUnmountAndByMount(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		for _, clear := range []func(){n.Unmount, func() { n.Mount().Unmount() }} {
			writer := beginSave(n.Mount())
			server := n.ServerPID()
			for _, pid := range []int{keeperOf(n), server, writer} {
				kill(n, pid)
			}
			expect(n, 1, args("status", n.Mnt), "dead", "stagefs unmount")
			expect(n, 0, args("status"), "dead")
			clear()
			expectNothingLeft(n)
			expectOldFileAlone(n)
		}
	})
}

func TestRootClearsAUsersDeadMount(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		writer := beginSave(n.As(node.User).Mount())
		server := n.ServerPID()
		for _, pid := range []int{keeperOf(n), server, writer} {
			kill(n, pid)
		}
		n.Unmount()
		expectNothingLeft(n)
		expectOldFileAlone(n)
	})
}

func TestAMountOutlivesItsKeeperAndIsStillUnmountedTidily(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		n.PutBytes("file", []byte("data"))
		kill(n, keeperOf(n.Mount()))
		expectServed(n)
		n.Unmount()
		expectNothingLeft(n)
	})
}

func TestStatusAndUnmountWorkWhileTheOriginHangs(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		n.PutBytes("file", []byte("data"))
		expectServed(n.Mount())
		n.Network(node.Net{"stall": 1})
		expect(n, 0, args("status"), n.Mnt)
		expect(n, 0, args("status", n.Path("never/seen")), n.Mnt)
		n.Unmount()
		n.Network(node.Net{"stall": 0})
		expectNothingLeft(n)
	})
}

func TestADeadMountIsClearedWhileItsServerHasAThreadStuckOnTheOrigin(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		writer := beginSave(n.Mount())
		pids := []int{keeperOf(n), n.ServerPID(), n.Status().Daemon.PID, writer}
		n.Network(node.Net{"stall": 1})
		n.Must(n.Command("cat", n.Path("never-seen")).Start())
		n.Eventually("a call hangs", func() bool { return n.MountStatus().OriginState == control.OriginDown })
		for _, pid := range pids {
			n.Must(unix.Kill(pid, unix.SIGKILL))
		}
		n.Unmount()
		if node.Mounted(n.Mnt) {
			t.Error("it is still mounted")
		}
		n.Network(node.Net{"stall": 0})
		n.WaitForNoProcesses()
		n.Eventually("clean removes the leftovers", func() bool {
			n.Stagefs("clean")
			return len(n.List(n.Cache+"/mounts")) == 0
		})
		expectOldFileAlone(n)
	})
}

func TestUnmountDoesNotWaitForAnotherNamespaceToLetGo(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Mount()
		other := n.Command("sleep", "1000")
		other.SysProcAttr.Unshareflags = unix.CLONE_NEWNS
		n.Must(other.Start())
		n.Unmount()
		if left := node.Processes(); len(left) != 1 {
			t.Errorf("beside sleep, these are left: %v", left)
		}
	})
}

func TestUnmountWorksWhileTheServerOrTheDaemonIsBeingReplaced(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		for _, signal := range []unix.Signal{unix.SIGKILL, unix.SIGTERM} {
			for _, words := range [][]string{{"server"}, {"daemon"}, {"server", "daemon"}} {
				n.Mount()
				for _, word := range words {
					n.Must(unix.Kill(node.Running(word)[0], signal))
				}
				n.Unmount()
				expectNothingLeft(n)
			}
		}
	})
}

func TestUnmountWorksWhileTheDaemonIsStopped(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		resume := n.Suspend(n.Mount().Status().Daemon.PID)
		n.Unmount()
		if left := node.Processes(); len(left) != 1 || node.Mounted(n.Mnt) {
			t.Errorf("it is still mounted, or more than the daemon is left: %v", left)
		}
		resume()
		expectNothingLeft(n)
	})
}
