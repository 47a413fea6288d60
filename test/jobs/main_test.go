// Package jobs tests `stagefs run`, the scheduler hooks and containers through the built program.
package jobs

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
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
