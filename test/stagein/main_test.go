// Package stagein tests --stage-in through the built program.
package stagein

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m, node.Restrict) }

// site is a node on which a plain user acts, with a /tmp of its own.
type site struct{ *node.Node }

func onSite(t *testing.T, body func(s site)) {
	t.Helper()
	node.Run(t, func(n *node.Node) {
		s := site{n.As(node.User)}
		s.Must(unix.Mount("tmp", "/tmp", "tmpfs", 0, "mode=1777"))
		body(s)
	})
}

// script is the arguments of `stagefs run WORDS... -- sh -ec TEXT`, with the origin as $1.
func (s site) script(text string, words ...string) []string {
	return slices.Concat([]string{"run"}, words, []string{"--", "sh", "-ec", text, "sh", s.Origin})
}

// run runs such a job, which must succeed.
func (s site) run(text string, words ...string) node.Result {
	s.T().Helper()
	return s.Stagefs(s.script(text, words...)...)
}

// refuses checks that a job exits with 1 before its command starts, and says the phrases.
func (s site) refuses(words []string, phrases ...string) {
	s.T().Helper()
	result := s.Try("stagefs", s.script("echo started", words...)...)
	s.is(fmt.Sprint(words, " gave ", result.Code, result.Stdout), fmt.Sprint(words, " gave 1"))
	s.says(result.Stderr, phrases...)
}

// tree is the flag for a directory of the origin.
func (s site) tree(name string) string { return "--stage-in=" + s.Origin + "/" + name }

// archive is the flag for an archive of the origin, to be shown at a directory of the origin.
func (s site) archive(name, at string) string { return s.tree(name) + "=" + s.Origin + "/" + at }

// change runs a script as the user in the origin's storage, as another node would.
func (s site) change(script string) {
	s.T().Helper()
	s.Sh(s.Backing, script)
	s.Touched()
}

func (s site) setenv(pairs ...string) {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		s.Must(os.Setenv(name, value))
	}
}

func (s site) is(got, want string) {
	s.T().Helper()
	if got != want {
		s.T().Errorf("got %q, want %q", got, want)
	}
}

func (s site) says(text string, phrases ...string) {
	s.T().Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			s.T().Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

func (s site) omits(text, phrase string) {
	s.T().Helper()
	if strings.Contains(text, phrase) {
		s.T().Errorf("%q is in:\n%s", phrase, text)
	}
}

// fetchesAtMost checks how many bytes work reads from the origin.
func (s site) fetchesAtMost(limit int64, what string, work func()) {
	s.T().Helper()
	if fetched := s.Fetched(work); fetched > limit {
		s.T().Errorf("%s fetched %d bytes, over %d", what, fetched, limit)
	}
}

// leftNothing checks for processes, mounts and root directories.
func (s site) leftNothing() {
	s.T().Helper()
	s.WaitForNoProcesses()
	table := string(s.Read("/proc/self/mountinfo"))
	s.omits(table, "fuse.stagefs")
	s.omits(table, "/trees/")
	for _, pattern := range []string{"/tmp/stagefs*", "/run/stagefs-job*", "/run/stagefs/*"} {
		if left, _ := filepath.Glob(pattern); len(left) > 0 {
			s.T().Errorf("left behind: %q", left)
		}
	}
}

// start begins `stagefs run` in the background.
func (s site) start(text string, words ...string) *node.Job {
	s.T().Helper()
	return s.StartJob(s.script(text, words...)...)
}
