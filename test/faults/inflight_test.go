package faults

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/load"
	"stagefs/test/node"
)

// The layout of request memory, which every release has to keep.
const slotSize, requestAt = 576 << 10, 1024

// The kernel fails a request if it needs a page fault to copy it while the server is being killed.
// That moment is too short to aim at, so this checks that no fault can be needed.
func TestRequestsArriveInPresentPagesHoweverManyWait(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("data", 20, 100)
		server := n.Mount("--ttl=forever").ServerPID()
		n.Check(names...)
		n.Network(hung)
		var calls []*call
		for _, name := range names {
			calls = append(calls, begin(n, func() error { return os.Chmod(n.Path(name), 0o600) }))
		}
		n.Eventually("every call waits", func() bool { return n.MountStatus().Changes >= int64(len(names)) })

		var buffer uint64
		n.Eventually("a thread waits for a request", func() bool {
			threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", server))
			return slices.ContainsFunc(threads, func(thread string) bool {
				var call, fd, size uint64
				text, _ := os.ReadFile(thread)
				_, err := fmt.Sscan(string(text), &call, &fd, &buffer, &size)
				return err == nil && call == unix.SYS_READ && size == slotSize-requestAt
			})
		})
		mapping := regexp.MustCompile(fmt.Sprintf(`(?ms)^%x-.*?^Rss: +(\d+) kB`, buffer-requestAt))
		present := string(mapping.FindSubmatch(n.Read(fmt.Sprintf("/proc/%d/smaps", server)))[1])
		expect(n, present == fmt.Sprint(slotSize/node.KiB), "only %s KiB of the buffer are present", present)

		load.ReplaceServer(n, unix.SIGKILL)
		n.Network(healthy)
		for _, waiting := range calls {
			n.Must(waiting.wait())
		}
	})
}

func TestASaveThatLostAWriteWithItsServerKeepsTheOldFile(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		old := n.Put("model.pt", 1000)
		n.Mount()
		resume := pauseWriter(n, "model.pt", "write", "")

		// The kernel cannot be made to give up a copy, so this leaves what one would: the start of a
		// large write, to the mount's first file, in a far slot of the request memory.
		const slot, write, firstFile = 100*slotSize + requestAt, 16, 2
		header, err := binary.Append(nil, binary.NativeEndian, struct {
			Length, Opcode uint32
			Unique, Node   uint64
		}{100_000, write, 1 << 40, firstFile})
		n.Must(err)
		_, err = n.Open(node.SharedMemory(n.ServerPID(), "requests")[0], os.O_WRONLY).WriteAt(header, slot)
		n.Must(err)
		load.ReplaceServer(n, unix.SIGKILL)
		load.ReplaceServer(n, unix.SIGKILL)

		failure := resume()
		expect(n, strings.Contains(failure, "input/output error"), "close gave %q", failure)
		n.CheckHolds(n.BackingPath("model.pt"), string(old))
	})
}
