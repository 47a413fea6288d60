package cli

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/test/load"
	"stagefs/test/node"
)

// expectServed reads "file", in which the test has put "data".
func expectServed(n *node.Node) {
	n.T().Helper()
	if got := n.Exec("cat", n.Path("file")).Stdout; got != "data" {
		n.T().Errorf("read %q", got)
	}
}

func TestAnyNameWorksAsMountPointAndCacheDirectory(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		const odd = "a b,allow_other\\040\n\t#\xff'"
		n.PutBytes("file", []byte("data"))
		n = n.At("-" + odd)
		n.Cache += odd
		n.Mount()
		expectServed(n)
		if dir := n.Status().Cache.Dir; string(dir) != n.Cache {
			t.Errorf("the cache is in %q", dir)
		}
		n.Stagefs("unmount", "--", "-"+odd+"/")
		expectNothingLeft(n)
	})
}

func TestAnOriginCanBeMountedOnItsOwnPathButOnlyOnce(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		n.PutBytes("sub/file", []byte("data"))
		n.Must(os.Chmod(n.Backing+"/sub", 0o777))
		second := n.Mnt
		n.Mnt = n.Origin + "/sub"
		n.Sh(n.Mnt, "stagefs mount .:ro .")
		expectServed(n)
		expect(n, 1, args("mount", n.Mnt, n.Mnt), n.Mnt, "already")
		expect(n, 1, args("mount", n.Mnt, second), n.Mnt, "already")
		expect(n, 1, args("mount", second, n.Mnt), n.Mnt, "already")
		n.Unmount()
		expectNothingLeft(n)
	})
}

func TestOfManyMountsOnOnePointOneWins(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		won := n.Sh(n.Root, `for i in 1 2 3 4 5 6; do stagefs mount "$1" "$2" && echo won & done; wait`, n.Origin, n.Mnt)
		if won != "won\n" {
			t.Errorf("the mounts said %q", won)
		}
		n.Unmount()
		expectNothingLeft(n)
	})
}

func TestKeeperServerAndDaemonKeepNothingOfTheJobThatStartedThem(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Sh(n.Root, `TOKEN=secret stagefs mount "$1" "$2" 3>inherited 9>inherited`, n.Origin, n.Mnt)
		for _, pid := range []int{keeperOf(n), n.ServerPID(), n.Status().Daemon.PID} {
			proc := fmt.Sprint("/proc/", pid)
			cwd, _ := os.Readlink(proc + "/cwd")
			if session, _ := unix.Getsid(pid); session != pid || cwd != "/" || bytes.Contains(n.Read(proc+"/environ"), []byte("secret")) {
				t.Errorf("process %d has session %d, directory %s and environment %q", pid, session, cwd, n.Read(proc+"/environ"))
			}
			n.Eventually("inherited files are closed", func() bool { return !strings.Contains(n.Try("ls", "-l", proc+"/fd").Stdout, "inherited") })
		}
	})
}

// start starts a command in the background, and returns once the mount is there.
func start(n *node.Node, command *exec.Cmd) *exec.Cmd {
	command.Stderr = os.Stderr
	n.Must(command.Start())
	n.Eventually("it is mounted", func() bool { return node.Mounted(n.Mnt) })
	return command
}

func TestAForegroundMountEndsOnASignalOrAnUnmount(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		n.PutBytes("file", []byte("data"))
		for _, end := range []func(pid int){
			func(pid int) { n.Must(unix.Kill(pid, unix.SIGTERM)) },
			func(pid int) { n.Must(unix.Kill(pid, unix.SIGINT)) },
			func(int) { n.Unmount() },
			func(int) { n.Must(unix.Unmount(n.Mnt, unix.MNT_DETACH)) },
		} {
			command := start(n, n.Command("stagefs", "mount", n.Origin, n.Mnt, "-f"))
			expectServed(n)
			end(command.Process.Pid)
			n.Must(command.Wait())
			expectNothingLeft(n)
		}
	})
}

func TestAForegroundMountEndsWhileItsServerIsStuckOnTheOrigin(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		command := start(n, n.Command("stagefs", "mount", n.Origin, n.Mnt, "-f"))
		n.Network(node.Net{"stall": 1})
		reader := start(n, n.Command("cat", n.Path("never-seen")))
		n.Eventually("a call hangs", func() bool { return n.MountStatus().OriginState == control.OriginDown })
		n.Must(command.Process.Signal(unix.SIGTERM))
		n.Must(command.Wait())
		n.Eventually("the reader is let go", func() bool { return node.Processes()[reader.Process.Pid] == "" })
		if reader.Wait() == nil || node.Mounted(n.Mnt) {
			t.Error("the reader succeeded, or the mount is left")
		}
	})
}

func TestAMountThatAnotherProgramMadeIsServedUntilSIGTERM(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.PutBytes("file", []byte("data"))
		fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
		n.Must(err)
		n.Must(unix.Mount("fuse", n.Mnt, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
		command := n.Command("stagefs", "mount", n.Origin, "/dev/fd/3", "-f")
		command.ExtraFiles = []*os.File{os.NewFile(uintptr(fd), "device")}
		start(n, command)
		n.Must(command.ExtraFiles[0].Close())
		expectServed(n)
		n.Must(command.Process.Signal(unix.SIGTERM))
		n.Must(command.Wait())
		n.WaitForNoProcesses()
	})
}

func TestADetachedKeeperOutlivesSIGHUPAndLetsAJobSaveAfterSIGTERM(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Mount()
		n.Must(unix.Kill(keeperOf(n), unix.SIGHUP))
		for _, pid := range []int{n.Status().Daemon.PID, n.ServerPID(), keeperOf(n)} {
			n.Must(unix.Kill(pid, unix.SIGTERM))
		}
		n.Sh(n.Mnt, "printf saved > model.pt")
		n.Within(2*node.Patience, "the keeper unmounts", func() bool { return !node.Mounted(n.Mnt) })
		expectNothingLeft(n)
		if got := n.Read(n.Backing + "/model.pt"); string(got) != "saved" {
			t.Errorf("the origin has %q", got)
		}
	})
}

func TestAReadOnlyCacheDiskIsOnlyAWarning(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.PutBytes("file", []byte("data"))
		n.Must(unix.Mount(n.Disk, n.Disk, "", unix.MS_BIND, ""))
		n.Must(unix.Mount("", n.Disk, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		expect(n, 0, args("mount", n.Origin, n.Mnt), "warning", n.Cache, "read-only")
		expectServed(n)
		n.Unmount()
		expectNothingLeft(n)
	})
}

func TestASuccessorIsTheProgramThatTheMountStartedWith(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.PutBytes("file", []byte("data"))
		n.Sh(n.Root, `cp "$(command -v stagefs)" stagefs; ./stagefs mount "$1" "$2"`, n.Origin, n.Mnt)
		for _, change := range []string{"cp stagefs new; mv new stagefs", "rm stagefs"} {
			n.Sh(n.Root, change)
			load.ReplaceBoth(n, unix.SIGKILL)
			expectServed(n)
			for _, pid := range []int{n.ServerPID(), n.Status().Daemon.PID} {
				if got, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); got != n.Root+"/stagefs (deleted)" {
					t.Errorf("after %s process %d is %s", change, pid, got)
				}
			}
		}
	})
}

func TestServerAndDaemonAreReplacedWhileTheOriginHangsUnderAWriter(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Mount()
		writer := start(n, n.Command("sh", "-c", `exec 3>"$0"1 4>"$0"2 5>"$0"3; echo a >&5; exec sleep 1000`, n.Path("log")))
		n.Eventually("the writer has written", func() bool { return n.MountStatus().WrittenBytes > 0 })
		n.Network(node.Net{"stall": 1})
		load.ReplaceBoth(n, unix.SIGKILL)
		n.Network(node.Net{"stall": 0})
		n.Must(writer.Process.Kill())
	})
}
