package upgrade

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stagefs/test/node"
)

// playOtherDaemon greets at the cache's address as a daemon with another protocol does, until stop.
func playOtherDaemon(n *node.Node) (stop func()) {
	n.Mount().Stop() // This makes the cache directory.
	stop, err := node.PlayOtherDaemon(n.Cache, "v0.7")
	n.Must(err)
	return stop
}

const otherDaemon = "is in use by another release of stagefs, version v0.7"

func TestBesideAnotherReleasesDaemonAJobRunsUncachedWithOneWarning(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.PutBytes("input", []byte("data\n"))
		defer playOtherDaemon(n)()
		script := `cp "$0/input" "$TMPDIR/copy"; cp "$TMPDIR/copy" "$STAGEFS_OUT/result"`
		job := n.Stagefs("run", n.Origin, "--scratch=8M", "--stage-out="+filepath.Join(n.Origin, "results"), "--", "sh", "-ec", script, n.Origin)
		if strings.Count(job.Stderr, "warning") != 1 || !strings.Contains(job.Stderr, otherDaemon) {
			t.Errorf("the job said %q", job.Stderr)
		}
		n.CheckHolds(n.BackingPath("results/result"), "data\n")
		if _, err := os.Stat(filepath.Join(n.Cache, "data")); err == nil {
			t.Error("something was cached")
		}
	})
}

func TestBesideAnotherReleasesDaemonCommandsGiveTheCauseAndTheFix(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		stop := playOtherDaemon(n)
		for _, words := range [][]string{{"mount", n.Origin, n.Mnt}, {"status"}, {"status", "--json"}, {"clean"}} {
			result := n.Try("stagefs", words...)
			if result.Code != 1 || !strings.Contains(result.Stderr, otherDaemon) || !strings.Contains(result.Stderr, "--cache-dir") {
				t.Errorf("%q gave %+v", words, result)
			}
		}
		stop()
		n.Mount().Warm(n.Dataset("train", 1, 100)...)
	})
}
