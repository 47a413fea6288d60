package writes

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// exec closes the inherited descriptor while it holds a lock that much of /proc/PID needs.
func TestAProgramCanStartAnotherWhileItsSaveIsOpen(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		n.Need("python3")
		const program = `
import os, subprocess, sys
with open(sys.argv[1], "wb", 0) as save:
    save.write(b"before ")
    os.system("true")
    subprocess.run(["true"], check=True)
    if os.fork() == 0:
        save.write(b"child ")
        os.execvp("true", ["true"])
    os.wait()
    save.write(b"after")
`
		n.Exec("python3", "-c", program, n.Path(checkpoint))
		n.CheckHolds(n.BackingPath(checkpoint), "before child after")
	})
}

// abortAtTheEnd ends the mount's calls when the test is over. Otherwise a failure would leave
// processes that nothing can kill.
func abortAtTheEnd(n *node.Node) {
	n.NeedRoot("fusectl")
	connections := n.UserDir("connections")
	n.Must(unix.Mount("fusectl", connections, "fusectl", 0, ""))
	abort := n.Open(fmt.Sprintf("%s/%d/abort", connections, unix.Minor(n.Stat(n.Mnt).Dev)), os.O_WRONLY)
	n.T().Cleanup(func() { _, _ = abort.WriteString("1") })
}

// To drop a name, the kernel waits unkillably for its directory's lock, which a stalled call holds here.
func TestKillingEverythingWhileANameIsBeingDroppedLeavesNoProcess(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.PutBytes("out/old", nil)
		n.Mount("--ttl=1h").Check("out/old")
		abortAtTheEnd(n)
		next := n.Network(nil)["calls"] + 1
		n.Network(node.Net{"hold_call": int(next)})
		n.Must(n.Command("mkdir", n.Path("out/new")).Start())
		n.Eventually("mkdir reaches the origin", func() bool { return n.Network(nil)["calls"] >= next })
		n.Must(n.Command("stagefs", "evict", n.Path("out/old")).Start())
		// Nothing outside the kernel shows that the notification is waiting.
		time.Sleep(2 * time.Second)
		n.KillAll(node.Processes())
		n.Network(node.Net{"hold_call": 0})
		n.WaitForNoProcesses()
	})
}
