package jobs

import (
	"os"
	"strings"
	"testing"

	"stagefs/test/node"
)

func TestTheSummaryGivesTheHitRateAndQuietGivesNothing(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("shard", 8*node.MiB)
		n.Settle()
		const read = `cat "$1/shard" >/dev/null`
		mentions(n, n.Stagefs(script(n, read, n.Origin)...).Stderr, ": 0% hit rate", "8.0 MiB fetched")
		equal(n, "warm summary", n.Stagefs(script(n, read, n.Origin)...).Stderr,
			"stagefs: "+n.Origin+": 100% hit rate on 8.0 MiB read, 0 B fetched\n")
		equal(n, "quiet summary", n.Stagefs(script(n, read, n.Origin, "--quiet", "--scratch=1M")...).Stderr, "")
	})
}

func TestTheSummarySaysWhatToChange(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("shard", 24*node.MiB)
		n.PutBytes("model.pt", []byte("good"))
		n.Must(os.Chown(n.Backing+"/model.pt", node.User, node.User))
		n.Must(os.Symlink("/etc/passwd", n.Backing+"/link"))
		n.Settle()
		const looks = `for i in $(seq 400); do test -f "$1/shard"; done`
		for _, c := range []struct {
			work, flag string
			phrases    []string
		}{
			{"true", "--ttl=0s", []string{"served no reads"}},
			{`head -c1 "$1/shard"`, "--no-namespace", []string{"served no reads", "$STAGEFS_ROOT"}},
			{`cat "$1/shard" >/dev/null`, "--cache-size=8M", []string{"--cache-size"}},
			{`cat "$1/link"`, "--ttl=0s", []string{"1 symbolic link led out"}},
			{looks, "--ttl=0s", []string{"round trips", ":ro"}},
			{`touch "$1/new"; ` + looks, "--ttl=0s", []string{"round trips", "longer --ttl"}},
			{`sh -c 'exec >"$0"; echo half; kill -KILL $$' "$1/model.pt" || :`, "--ttl=0s", []string{"1 failed save discarded", "model.pt", "--atomic"}},
			{`head -c 3M /dev/zero >"$TMPDIR/t"; rm "$TMPDIR/t"`, "--scratch=8M", []string{"scratch: peak 3.0 MiB of 8.0 MiB"}},
		} {
			mentions(n, n.Stagefs(script(n, c.work, n.Origin, c.flag)...).Stderr, c.phrases...)
		}
		equal(n, "hints with :ro", strings.Count(n.Stagefs(script(n, looks, n.Origin+":ro")...).Stderr, "round trips"), 0)
	})
}
