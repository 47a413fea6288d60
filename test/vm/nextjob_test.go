//go:build vm

package vm

import (
	"strconv"
	"testing"
)

// servedCalls is how many requests the NFS server has had.
func (g *guest) servedCalls() int {
	calls, err := strconv.Atoi(g.sh(root, "awk '$1 == \"rpc\" { print $2 }' /proc/net/rpc/nfsd"))
	g.must(err)
	return calls
}

// wholeJob reads the dataset in a job of its own, with an NFS client that remembers nothing. It
// returns the requests that this cost the server, and whether any of them read data.
func (g *guest) wholeJob(mode string) (calls int, fetched bool) {
	g.Helper()
	const sums = `sh -c 'cd $0; ls -l data | wc -l; cat data/* | md5sum' `
	want := g.sh(owner, sums+"$TRUTH")
	g.cleanUp()
	g.mountNFS()
	callsBefore, bytesBefore := g.servedCalls(), g.servedBytes()
	g.expect(owner, "stagefs run $ORIGIN"+mode+" --quiet --trace-dir none -- "+sums+"$ORIGIN", want)
	calls = g.servedCalls() - callsBefore
	g.Logf("a job with %s cost %d requests", mode, calls)
	return calls, g.servedBytes() != bytesBefore
}

func TestTheNextJobReadsNothingAndSeesWhatChanged(t *testing.T) {
	overNFS(t, func(g *guest) {
		const files = 200
		sizes := make([]int, files)
		for i := range sizes {
			sizes[i] = 1000 + i
		}
		g.dataset(sizes...)
		g.wholeJob(":ro")
		for _, mode := range []string{":ro", ":static"} {
			if calls, fetched := g.wholeJob(mode); fetched || calls > 3*files {
				g.Errorf("the next job with %s made %d requests for %d files; did it read data? %v", mode, calls, files, fetched)
			}
		}
		g.sh(root, "cd $TRUTH/data; rm shard-00; echo new > added; echo replaced > next; mv next shard-01; echo edited > shard-02")
		g.wholeJob(":static")
	})
}
