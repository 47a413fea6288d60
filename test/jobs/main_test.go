// Package jobs tests `stagefs run`, the scheduler hooks and containers through the built program.
package jobs

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestMain(m *testing.M) {
	node.Main(m,
		node.Child{Name: "listen", Main: listen},
		node.Child{Name: "other-daemon", Main: otherDaemon},
		node.Restrict,
	)
}

// onNode runs body as a plain user, on a node whose /tmp is its own.
func onNode(t *testing.T, body func(n *node.Node)) {
	t.Helper()
	node.Run(t, func(n *node.Node) {
		n = n.As(node.User)
		n.Must(unix.Mount("tmp", "/tmp", "tmpfs", 0, "mode=1777"))
		body(n)
	})
}

// inBothForms is onNode with the origins in place, and again under a root. form is the flag for that.
func inBothForms(t *testing.T, body func(n *node.Node, form string)) {
	for name, form := range map[string]string{"in place": "--no-namespace=false", "under a root": "--no-namespace"} {
		t.Run(name, func(t *testing.T) { onNode(t, func(n *node.Node) { body(n, form) }) })
	}
}

// script is the arguments of `stagefs run WORDS... -- sh -ec TEXT`, with the origin as $1.
func script(n *node.Node, text string, words ...string) []string {
	return slices.Concat([]string{"run"}, words, []string{"--", "sh", "-ec", text, "sh", n.Origin})
}

// sum is what `sha256sum <FILE` prints.
func sum(data []byte) string { return fmt.Sprintf("%x  -\n", sha256.Sum256(data)) }

func equal[T comparable](n *node.Node, what string, got, want T) {
	n.T().Helper()
	if got != want {
		n.T().Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func mentions(n *node.Node, text string, phrases ...string) {
	n.T().Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			n.T().Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

// leftNothing checks for processes, mounts, root directories and scratch.
func leftNothing(n *node.Node) {
	n.T().Helper()
	n.WaitForNoProcesses()
	if table := string(n.Read("/proc/self/mountinfo")); strings.Contains(table, "fuse.stagefs") {
		n.T().Errorf("a mount is left:\n%s", table)
	}
	for _, pattern := range []string{"/tmp/stagefs*", "/run/stagefs/*", n.Cache + "/mounts/*"} {
		if left, _ := filepath.Glob(pattern); len(left) > 0 {
			n.T().Errorf("left behind: %q", left)
		}
	}
}

// process returns the one process whose command line starts so.
func process(n *node.Node, prefix string) (pid int) {
	n.T().Helper()
	n.Eventually("one process is "+prefix, func() bool {
		found := 0
		for candidate, line := range node.Processes() {
			if strings.HasPrefix(line, prefix) {
				pid, found = candidate, found+1
			}
		}
		return found == 1
	})
	return pid
}

// transcript collects a program's output while it runs.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(data)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// job is a program in the background. A script pauses with `echo WORD; read _`.
type job struct {
	n      *node.Node
	cmd    *exec.Cmd
	input  io.Writer
	output *transcript
}

// start starts stagefs in a process group of its own, as a shell would.
func start(n *node.Node, args ...string) *job {
	n.T().Helper()
	cmd := n.Command("stagefs", args...)
	cmd.SysProcAttr.Setpgid = true
	j := &job{n: n, cmd: cmd, output: &transcript{}}
	input, err := cmd.StdinPipe()
	n.Must(err)
	j.input, cmd.Stdout, cmd.Stderr = input, j.output, j.output
	n.Must(cmd.Start())
	j.showOnFailure()
	return j
}

func (j *job) showOnFailure() {
	j.n.T().Cleanup(func() {
		if j.n.T().Failed() {
			j.n.T().Logf("%q printed:\n%s", j.cmd.Args, j.output)
		}
	})
}

func (j *job) await(phrase string) *job {
	j.n.T().Helper()
	j.n.Eventually(fmt.Sprintf("the job prints %q", phrase), func() bool { return strings.Contains(j.output.String(), phrase) })
	return j
}

func (j *job) send(text string) *job {
	_, err := io.WriteString(j.input, text)
	j.n.Must(err)
	return j
}

func (j *job) pid() int { return j.cmd.Process.Pid }

// wait returns the exit status, or -1 after a signal.
func (j *job) wait() int {
	_ = j.cmd.Wait()
	return j.cmd.ProcessState.ExitCode()
}
