package reads

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// pause stops the server, so that only what the kernel serves by itself can go on.
func pause(n *node.Node) (resume func()) {
	pid := n.ServerPID()
	n.Must(unix.Kill(pid, unix.SIGSTOP))
	n.Eventually("the server stops", func() bool {
		return n.Sh(n.Root, `grep -L '^State:.T' /proc/$1/task/*/status || true`, fmt.Sprint(pid)) == ""
	})
	return func() { n.Must(unix.Kill(pid, unix.SIGCONT)) }
}

func TestACompleteLargeFileIsReadWithoutTheServerByPassthrough(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.NeedRoot("passthrough")
		data := n.Put("shard", 8*MiB)
		n.Mount("--read-only", "--ttl=forever")
		for i, flags := range [][]string{nil, {"--read-only"}, {"--ttl=forever"}, {"--read-only", "--ttl=forever", "--no-passthrough"}} {
			if n.At(fmt.Sprint("plain", i)).Mount(flags...).MountStatus().Passthrough {
				t.Errorf("a mount with %q has passthrough", flags)
			}
		}
		if !n.MountStatus().Passthrough {
			t.Skip("this kernel has no FUSE passthrough")
		}
		n.Check("shard")
		waitForQuiet(n)
		file, got := n.Open(n.Path("shard"), os.O_RDONLY), make([]byte, len(data))
		n.DropPages(file)
		resume := pause(n)
		rescue := time.AfterFunc(10*time.Second, resume)
		_, err := file.ReadAt(got, 0)
		if !rescue.Stop() {
			t.Error("the read waited for the server")
		}
		resume()
		if err != nil || !bytes.Equal(got, data) {
			t.Errorf("wrong bytes, or %v", err)
		}
	})
}

// The kernel fails an open with EIO when one inode mixes passthrough and page-cache handles.
func TestOpensNeverFailWhileAFileBecomesCompleteAndIsEvicted(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("shard", 4*MiB)
		n.Mount("--read-only", "--ttl=forever")
		early := n.Open(n.Path("shard"), os.O_RDONLY)
		n.Check("shard", "shard")
		n.Must(early.Close())
		n.Together(5, func(worker int) error {
			for range 6 {
				err := n.Verify("shard")
				if worker == 0 && err == nil {
					err = n.Command("stagefs", "evict", n.Path("shard")).Run()
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
}
