package faults

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m, stubbornReader, pausingWriter, lmdbUser) }

// An outage is one way for an origin to be away.
type outage struct {
	name     string
	settings node.Net
}

var (
	hung         = node.Net{"stall": 1}
	disconnected = node.Net{"errno": int(unix.ENOTCONN)}
	healthy      = node.Net{"stall": 0, "stall_writes": 0, "errno": 0, "read_errno": 0, "hold_call": 0, "hold_replies": 0}

	outages = []outage{{"hung", hung}, {"ENOTCONN", disconnected}}
	// A write that fails with ENOTCONN may report the loss of an earlier one, so writers wait only while theirs hang.
	writersOutages = []outage{{"hung", hung}, {"ENOTCONN", node.Net{"errno": int(unix.ENOTCONN), "stall_writes": 1}}}
)

func inEachOutage(t *testing.T, kinds []outage, body func(t *testing.T, n *node.Node, away node.Net)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) { body(t, n, kind.settings) })
		})
	}
}

func awaitOrigin(n *node.Node, state string) {
	n.T().Helper()
	n.Eventually("status says that the origin is "+state, func() bool { return n.MountStatus().OriginState == state })
}

func endOutage(n *node.Node) {
	n.T().Helper()
	n.Network(healthy)
	awaitOrigin(n, control.OriginUp)
}

// A call is work that goes on beside the test.
type call struct {
	n    *node.Node
	done chan struct{}
	err  error
}

func begin(n *node.Node, work func() error) *call {
	c := &call{n: n, done: make(chan struct{})}
	go func() {
		c.err = work()
		close(c.done)
	}()
	return c
}

func start(n *node.Node, command *exec.Cmd) *call {
	n.T().Helper()
	if command.Stderr == nil {
		command.Stderr = os.Stderr
	}
	n.Must(command.Start())
	return begin(n, command.Wait)
}

func (c *call) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *call) wait() error {
	c.n.T().Helper()
	c.n.Eventually("a call ends", c.ended)
	return c.err
}

func expect(n *node.Node, holds bool, format string, values ...any) {
	n.T().Helper()
	if !holds {
		n.T().Fatalf(format, values...)
	}
}

func expectBytes(n *node.Node, what string, got, want []byte) {
	n.T().Helper()
	expect(n, slices.Equal(got, want), "%s: got %d bytes (%.40q), want %d (%.40q)", what, len(got), got, len(want), want)
}

// readAt reads past the kernel's memory.
func readAt(file *os.File, offset, size int) ([]byte, error) {
	if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	count, err := file.ReadAt(data, int64(offset))
	return data[:count], err
}

func expectContent(n *node.Node, file *os.File, want []byte) {
	n.T().Helper()
	got, err := readAt(file, 0, len(want))
	n.Must(err)
	expectBytes(n, file.Name(), got, want)
}

var processes = node.Running

// awaitClosed waits for the RELEASE of every file, which comes a moment after its close.
func awaitClosed(n *node.Node) {
	n.T().Helper()
	n.Eventually("no file is open", func() bool { return n.MountStatus().OpenFiles == 0 })
}

// mixedFiles makes a small file, one of a few chunks, and one large enough for passthrough.
func mixedFiles(n *node.Node, dir string) []string {
	return slices.Concat(n.Dataset(dir+"/small", 1, 5000), n.Dataset(dir+"/medium", 1, 3*node.MiB/2),
		n.Dataset(dir+"/large", 1, 4*node.MiB))
}
