// Package sites tests stagefs against what real container runtimes, schedulers and nodes do.
package sites

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m, node.Child{Name: "old-kernel", Main: oldKernel}) }

// site is a node on which a plain user acts, with a /tmp of its own.
type site struct{ *node.Node }

func onSite(t *testing.T, body func(s site)) {
	t.Helper()
	node.Run(t, func(n *node.Node) {
		s := site{n.As(node.User)}
		// A clone under /tmp is hidden from here on, so tests read its files by relative paths.
		s.Must(unix.Mount("tmp", "/tmp", "tmpfs", 0, "mode=1777"))
		body(s)
	})
}

// hook runs prolog or epilog as root for a job of the plain user, and returns its warnings.
func (s site) hook(verb, id string, args ...string) string {
	s.T().Helper()
	common := []string{verb, "--job=" + id, "--time-limit=1m", "--cache-dir=" + s.Disk + "/root"}
	if verb == "prolog" {
		common = append(common, fmt.Sprint("--user=", node.User))
	}
	return s.As(0).Stagefs(append(common, args...)...).Stderr
}

// run is `stagefs run WORDS... -- sh -ec SCRIPT`, with the origin as $1.
func (s site) run(script string, words ...string) node.Result {
	s.T().Helper()
	return s.Stagefs(slices.Concat([]string{"run"}, words, []string{"--", "sh", "-ec", script, "sh", s.Origin})...)
}

func (s site) setenv(pairs ...string) {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		s.Must(os.Setenv(name, value))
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

func (s site) is(got, want string) {
	s.T().Helper()
	if got != want {
		s.T().Errorf("got %q, want %q", got, want)
	}
}

// fetchesNothing checks that work reads no data from the origin.
func (s site) fetchesNothing(what string, work func()) {
	s.T().Helper()
	if fetched := s.Fetched(work); fetched != 0 {
		s.T().Errorf("%s fetched %d bytes", what, fetched)
	}
}

// putShard makes train/shard in a directory that the plain user may write to.
func (s site) putShard() {
	s.PutBytes("train/shard", []byte("data\n"))
	s.Must(os.Chown(s.Backing+"/train", node.User, node.User))
	s.Settle()
}
