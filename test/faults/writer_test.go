package faults

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// pausingWriter opens a file, does one thing, and stops itself. Then it writes and closes. It is a
// process of its own because starting any other flushes all of the test's files.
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
	if args[2] != "" {
		_, err = file.WriteString(args[2])
	}
	return errors.Join(err, file.Close())
}}

// pauseWriter writes "one " to a file, and then takes a step: "write" (none), "sync" or "lock".
// resume writes rest, closes the file, and returns the errors of that.
func pauseWriter(n *node.Node, name, step, rest string) (resume func() string) {
	n.T().Helper()
	var failure strings.Builder
	writer := n.Child(pausingWriter.Name, n.Path(name), step, rest)
	writer.Stderr = &failure
	writing := start(n, writer)
	n.Eventually(name+" is written", func() bool {
		return strings.Contains(string(n.Read(fmt.Sprintf("/proc/%d/stat", writer.Process.Pid))), ") T ")
	})
	return func() string {
		n.Must(writer.Process.Signal(unix.SIGCONT))
		_ = writing.wait() // It has said why.
		return failure.String()
	}
}
