// Package nodes tests --share, with several members on loopback.
package nodes

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

const (
	KiB = node.KiB
	MiB = node.MiB
)

func TestMain(m *testing.M) { node.Main(m) }

func onNode(t *testing.T, body func(n *node.Node)) {
	t.Helper()
	node.Run(t, func(n *node.Node) { body(n.As(node.User)) })
}

// atFullSpeed is onNode for a test that counts what the nodes share. A peer that misses its deadline
// is passed over, and that would change the counts.
func atFullSpeed(t *testing.T, body func(n *node.Node)) {
	t.Helper()
	onNode(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		// The nodes have one client of the origin between them. If one's open dropped the pages
		// that another has just asked for, the origin would send those twice.
		n.Network(node.Net{"keep_pages": 1})
		body(n)
	})
}

// task is a running job on one rank, which carries out one line of shell at a time.
type task struct {
	n       *node.Node
	cache   string
	command *exec.Cmd
	input   io.WriteCloser
	output  *bufio.Reader
	stderr  bytes.Buffer
}

const obey = `while read -r line; do sh -c "$line" </dev/null 2>&1 | tr '\n' ' '; echo; done`

// start begins a task. With no arguments it shares the origin as :ro.
func start(job node.Sharing, rank int, args ...string) *task {
	n := job.Node
	if len(args) == 0 {
		args = []string{n.Origin + ":ro"}
	}
	t := &task{n: n, cache: job.Cache(rank), command: job.Task(rank, obey, args...)}
	var err error
	t.input, err = t.command.StdinPipe()
	n.Must(err)
	output, err := t.command.StdoutPipe()
	n.Must(err)
	t.output = bufio.NewReader(output)
	t.command.Stderr = &t.stderr
	n.Must(t.command.Start())
	return t
}

// startAll begins a task on each rank, and waits until they have all met.
func startAll(job node.Sharing, args ...string) (tasks []*task) {
	job.Node.Settle()
	for rank := range job.Size {
		tasks = append(tasks, start(job, rank, args...))
	}
	for _, t := range tasks {
		t.awaitPeers(job.Size - 1)
	}
	return tasks
}

func (t *task) awaitPeers(count int) {
	t.do("true")
	t.n.Eventually("the nodes meet", func() bool { return t.status().Share.PeersMet == count })
}

func (t *task) send(line string) {
	_, err := fmt.Fprintln(t.input, line)
	t.n.Must(err)
}

func (t *task) receive() string {
	line, err := t.output.ReadString('\n')
	if err != nil {
		t.n.T().Fatalf("the task ended: %v\n%s", t.command.Wait(), &t.stderr)
	}
	return strings.TrimSpace(line)
}

func (t *task) do(line string) string {
	t.send(line)
	return t.receive()
}

// end lets the task finish, and returns what stagefs printed.
func (t *task) end() string {
	t.n.Must(t.input.Close())
	t.n.Must(t.command.Wait())
	return t.stderr.String()
}

func (t *task) status() control.MountStatus {
	var status control.Status
	t.n.Must(json.Unmarshal([]byte(t.n.Stagefs("status", "--json", "--cache-dir", t.cache).Stdout), &status))
	if len(status.Mounts) == 0 || status.Mounts[0].Share == nil {
		t.n.T().Fatalf("nothing is shared: %+v", status)
	}
	return status.Mounts[0]
}

// check runs a line in all those tasks at once. Each must print what the origin itself gives.
func check(line string, tasks ...*task) {
	n := tasks[0].n
	n.T().Helper()
	want := strings.TrimSpace(n.Sh(n.Backing, `sh -c "$1" 2>&1 | tr '\n' ' '`, line))
	for _, t := range tasks {
		t.send(line)
	}
	for i, t := range tasks {
		if got := t.receive(); got != want {
			n.T().Errorf("%s\nprinted in task %d: %.300s\nand on the origin: %.300s", line, i, got, want)
		}
	}
}

func atMost(n *node.Node, what string, got, limit int64) {
	n.T().Helper()
	if got > limit {
		n.T().Errorf("%s: %d, over %d", what, got, limit)
	}
}

func mentions(n *node.Node, text string, phrases ...string) {
	n.T().Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			n.T().Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}
