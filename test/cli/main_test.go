// Package cli tests the commands as people type them.
package cli

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m) }

// asRootAndAsUser runs body twice, as the two mount in different ways.
func asRootAndAsUser(t *testing.T, body func(t *testing.T, n *node.Node)) {
	t.Parallel()
	t.Run("root", func(t *testing.T) { node.Run(t, func(n *node.Node) { body(t, n) }) })
	t.Run("user", func(t *testing.T) { node.Run(t, func(n *node.Node) { body(t, n.As(node.User)) }) })
}

// expect runs stagefs, and checks its exit code and that it said each of words.
func expect(n *node.Node, code int, arguments []string, words ...string) node.Result {
	n.T().Helper()
	result := n.Try("stagefs", arguments...)
	said := result.Stderr
	if code == 0 {
		said += result.Stdout
	}
	if result.Code != code {
		n.T().Errorf("%q: exit %d, want %d: %s", arguments, result.Code, code, said)
	}
	for _, word := range words {
		if !strings.Contains(said, word) {
			n.T().Errorf("%q did not say %q: %s", arguments, word, said)
		}
	}
	return result
}

func args(words ...string) []string { return words }

// keeperOf finds the process that keeps the node's mount.
func keeperOf(n *node.Node) int {
	n.T().Helper()
	for pid, line := range node.Processes() {
		if strings.HasPrefix(line, "stagefs keeper") && strings.Contains(line, n.Mnt+`"`) {
			return pid
		}
	}
	n.T().Fatalf("no keeper among %v", node.Processes())
	return 0
}

func kill(n *node.Node, pid int) {
	n.T().Helper()
	n.Must(unix.Kill(pid, unix.SIGKILL))
	n.Eventually("the killed process is gone", func() bool { return node.Processes()[pid] == "" })
}

func expectNothingLeft(n *node.Node) {
	n.T().Helper()
	n.WaitForNoProcesses()
	if node.Mounted(n.Mnt) {
		n.T().Errorf("%s is still mounted", n.Mnt)
	}
	if left := n.Try("ls", "-A", n.Cache+"/mounts").Stdout; left != "" {
		n.T().Errorf("directories of mounts are left: %s", left)
	}
}
