package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/control"
	"stagefs/test/load"
	"stagefs/test/node"
)

func TestARemountedOriginIsOpenedAgain(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("warm", 2*node.MiB)
		n.Put("cold", 2*node.MiB)
		begun := n.Put("begun", 32*node.MiB)
		n.Mount()
		warm(n, "warm")
		expectNames(n, n.Mnt, "begun", "cold", "warm")
		reader := n.Open(n.Path("begun"), os.O_RDONLY)
		expectContent(n, reader, begun[:100])

		n.StopOrigin() // The path now leads to the empty folder beneath.
		n.Check("warm")
		cold := begin(n, func() error { return n.Verify("cold") })
		awaitOrigin(n, control.OriginDown)
		expectNames(n, n.Mnt, "begun", "cold", "warm")

		n.StartOrigin(nil)
		n.Must(cold.wait())
		expectContent(n, reader, begun)
		expect(n, n.Fetched(func() { n.Check("warm") }) == 0, "the cached file was fetched again")

		// The keeper still has the dead origin's descriptor, and gives that to the next daemon.
		load.ReplaceDaemon(n, unix.SIGKILL)
		n.Put("new", 100)
		n.Check("new", "cold")
	})
}

// pausingWriter opens a file, does one thing, and stops itself. Then it writes and closes. It is a
// process of its own because starting one, such as the new origin, flushes all of the test's files.
var pausingWriter = node.Child{Name: "pausing-writer", Main: func(args []string) error {
	file, err := os.OpenFile(args[0], os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	if _, err = file.WriteString("one "); err == nil && args[1] != "write" {
		err = file.Sync()
	}
	if err == nil && args[1] == "lock" {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	if err = errors.Join(err, unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP)); err != nil {
		return err
	}
	_, err = file.WriteString("two")
	return errors.Join(err, file.Close())
}}

// Locks go with the old mount, and so may writes that it had not confirmed, as NFS's dirty pages do.
func TestARemountFailsOnlyTheWritersThatLostSomething(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		old := n.Put("write.pt", 100)
		n.Mount()
		writers := map[string]*exec.Cmd{}
		for name, step := range map[string]string{"write.pt": "write", "sync.pt": "sync", "sync.log": "sync", "lock.db": "lock"} {
			writer := n.Child(pausingWriter.Name, n.Path(name), step)
			writer.Stderr, writers[name] = &strings.Builder{}, writer
			n.Must(writer.Start())
			n.Eventually(name+" is open", func() bool {
				return strings.Contains(string(n.Read(fmt.Sprintf("/proc/%d/stat", writer.Process.Pid))), ") T ")
			})
		}
		n.StartOrigin(nil)
		for name, writer := range writers {
			n.Must(writer.Process.Signal(unix.SIGCONT))
			err := begin(n, writer.Wait).wait()
			if strings.HasPrefix(name, "sync") {
				expect(n, err == nil, "%s: %s", name, writer.Stderr)
				expectBytes(n, name, n.Read(filepath.Join(n.Backing, name)), []byte("one two"))
			} else if !strings.Contains(fmt.Sprint(writer.Stderr), unix.EIO.Error()) {
				t.Errorf("the writer of %s ended with %v: %s", name, err, writer.Stderr)
			}
		}
		expectBytes(n, "the checkpoint", n.Read(filepath.Join(n.Backing, "write.pt")), old)
	})
}
