//go:build cluster

package cluster

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"stagefs/test/node"
)

// sharingTask reads the model a MiB at a time, each within 5 s, and stops after the fourth until it
// is told to go on. Rank 3 starts only then. Its arguments are the origin and a directory for signs.
const sharingTask = `await() { until test -e "$1"; do sleep 0.1; done; }
if test -z "$INSIDE"; then
	test $SLURM_NODEID != 3 || await "$2/go"
	echo $$ >"$2/pid-$SLURM_NODEID"
	INSIDE=1 exec stagefs run "$1:ro" --share --share-dir "$2/share" --share-interface lo -- sh -e "$0" "$@"
fi
for i in $(seq 48); do
	timeout 5 dd bs=1M count=1 iflag=fullblock status=none || echo "a read failed or took too long" >&2
	test $i != 4 || { echo "rank $SLURM_NODEID is in mid-read" >&2; await "$2/go"; }
done <"$1/model" | sha256sum
`

func TestFourNodesShareWhileOneIsKilledOneIsStoppedAndOneIsLate(t *testing.T) {
	onClusterOf(t, 4, withoutHooks, func(c *cluster) {
		want := sum(c.Put("model", 48*node.MiB))
		c.Settle()
		signs := c.UserDir("signs")
		c.Must(os.WriteFile(filepath.Join(signs, "task"), []byte(sharingTask), 0o644))
		family := func(rank int) map[int]string {
			pid, err := strconv.Atoi(strings.TrimSpace(string(c.Read(fmt.Sprint(signs, "/pid-", rank)))))
			c.Must(err)
			return node.Family(pid)
		}
		job := c.submit(node.User, fmt.Sprintf(`srun sh -e %[1]s/task "$1" %[1]s || true`, signs), "--nodes=4")
		for rank := range 3 {
			job.await(fmt.Sprintf("rank %d is in mid-read", rank))
		}
		c.KillAll(family(1))
		resume := c.Suspend(slices.Collect(maps.Keys(family(2)))...)
		c.Must(os.WriteFile(filepath.Join(signs, "go"), nil, 0o644))
		c.Eventually("the two nodes that run have read it all", func() bool { return strings.Count(job.output(), "  -\n") == 2 })
		resume()

		output := job.ends("COMPLETED")
		c.expect(output, want, 3)
		c.expect(output, "took too long", 0)
		if !strings.Contains(output, "from peers") {
			t.Errorf("no node has met another:\n%s", output)
		}
		c.CheckLists(filepath.Join(signs, "share"))
		// The killed job's processes could not remove its directory in the cache. The node's next job does.
		c.submit(node.User, `srun stagefs run "$1:ro" -- true`, "--nodes=4").ends("COMPLETED")
	})
}
