package nextjob

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"stagefs/test/node"
)

const (
	KiB      = node.KiB
	fileSize = 8 * KiB
)

func TestMain(m *testing.M) { node.Main(m) }

// onNode runs body as a plain user.
func onNode(t *testing.T, body func(n *node.Node)) {
	t.Helper()
	node.Run(t, func(n *node.Node) { body(n.As(node.User)) })
}

// tree puts directories of small files on the origin, and returns the files' names.
func tree(n *node.Node, directories, files int) (names []string) {
	for i := range directories {
		names = append(names, n.Dataset(fmt.Sprintf("class-%03d", i), files, fileSize)...)
	}
	return names
}

// cost is how far each of the origin's counters moved.
type cost map[string]int64

// runJob runs a script in the origin as a whole job. The test fails unless the job prints what the
// script prints on the origin itself.
func runJob(n *node.Node, mode, script string, flags ...string) cost {
	n.T().Helper()
	output, spent := tryJob(n, mode, script, flags...)
	if want := n.Sh(n.Backing, script); output != want {
		n.T().Errorf("%s\nprinted in the job:\n%.600s\nand on the origin:\n%.600s", script, output, want)
	}
	return spent
}

// tryJob is runJob for a job that may see something other than the origin's present state.
func tryJob(n *node.Node, mode, script string, flags ...string) (output string, spent cost) {
	n.T().Helper()
	n.Settle()
	before := n.Network(nil)
	args := slices.Concat([]string{"run", n.Origin + mode, "--quiet"}, flags, []string{"--", "sh", "-ec", `cd "$0"; ` + script, n.Origin})
	result := n.Stagefs(args...)
	if result.Stderr != "" {
		n.T().Errorf("the job warned: %s", result.Stderr)
	}
	n.WaitForNoProcesses()
	spent = n.Network(nil)
	for counter := range spent {
		spent[counter] -= before[counter]
	}
	return result.Stdout, spent
}

func (c cost) atMost(n *node.Node, counter string, limit int) {
	n.T().Helper()
	if c[counter] > int64(limit) {
		n.T().Errorf("%s is %d, over %d: %v", counter, c[counter], limit, c)
	}
}

// change runs a script on the origin, as another node would.
func change(n *node.Node, script string) {
	n.T().Helper()
	n.As(0).Sh(n.Backing, script)
	n.Touched()
}

// moveToANewNode leaves the job with an empty cache and the same home directory.
func moveToANewNode(n *node.Node) {
	n.Must(os.RemoveAll(n.Cache))
}

// roundTrip is long enough for calls that are made in parallel to overlap, even on a busy machine.
const roundTrip = 20_000 // microseconds

// inParallel wants most calls to have been made while another was in progress. A program that
// waits for each call in turn makes none so.
func (c cost) inParallel(n *node.Node) {
	n.T().Helper()
	if 2*c["overlapping_calls"] < c["calls"] {
		n.T().Errorf("most calls were made one at a time: %v", c)
	}
}
