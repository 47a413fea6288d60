package nextjob

import (
	"testing"

	"stagefs/test/node"
)

func TestAStaticFileThatWasEditedInPlaceIsNeverAMixOfVersions(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("weights", 24*node.MiB)
		runJob(n, ":static", "head -c 4096 weights | cksum", noTrace)
		n.Put("weights", 24*node.MiB)
		// The job may learn of the edit only as it fetches the rest. Its open file then fails, and the next works.
		got, _ := tryJob(n, ":static", "sha1sum 2>/dev/null < weights || sha1sum < weights", noTrace)
		if want := n.Sh(n.Backing, "sha1sum < weights"); got != want {
			t.Errorf("the job read %q, and the origin holds %q", got, want)
		}
	})
}
