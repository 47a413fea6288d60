package reads

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"stagefs/test/node"
)

const (
	KiB = node.KiB
	MiB = node.MiB
)

func TestMain(m *testing.M) { node.Main(m) }

func shuffled(names []string, seed int) []string {
	order := slices.Clone(names)
	rand.New(rand.NewPCG(1, uint64(seed))).Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	return order
}

// fetchedBy reads the files and returns what that cost the origin.
func fetchedBy(n *node.Node, names ...string) int64 {
	n.T().Helper()
	return n.Fetched(func() { n.Check(names...) })
}

// waitForQuiet returns once the background fetches have ended: the origin has had no call for a while.
func waitForQuiet(n *node.Node) {
	n.T().Helper()
	n.Eventually("the origin is left alone", func() bool {
		return n.Cost("calls", func() { time.Sleep(400 * time.Millisecond) }) == 0 && n.Status().Cache.Fills == 0
	})
}

// eachReadPath runs a test on a mount that asks the origin at every open, and on one that asks once.
func eachReadPath(t *testing.T, body func(t *testing.T, n *node.Node, flags ...string)) {
	t.Parallel()
	for name, flags := range map[string][]string{
		"default": nil,
		"static":  {"--read-only", "--ttl=forever"},
	} {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) { body(t, n, flags...) })
		})
	}
}
