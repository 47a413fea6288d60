package histories

import (
	"flag"
	"slices"
	"sync"
	"testing"
	"time"

	"stagefs/test/node"
)

var (
	firstSeed    = flag.Uint64("seed", 1, "the seed of the first history; each further one has the next")
	historyCount = flag.Int("histories", 60, "how many histories to run")
	stepCount    = flag.Int("steps", 70, "about how many calls each history makes")
	shrinkCount  = flag.Int("shrink", 1, "how many failed histories to shorten and print")
)

const actorName = "actor"

func TestMain(m *testing.M) {
	node.Main(m, node.Child{Name: actorName, Main: actorMain})
}

// timeLimit grows with the work that the flags ask for.
func timeLimit() time.Duration {
	const perCall = 20 * time.Millisecond
	return time.Duration(1+*shrinkCount)*node.Timeout + time.Duration(*historyCount**stepCount)*perCall
}

// check runs the histories that the flags ask for, and counts the liberties that they needed.
func (c cluster) check(t *testing.T) map[liberty]int {
	var histories []history
	for i := range uint64(*historyCount) {
		histories = append(histories, generate(*firstSeed+i, *stepCount))
	}
	taken := map[liberty]int{}
	var failures []*run
	for _, r := range c.runAll(histories) {
		for _, l := range r.oracle.liberties() {
			taken[l]++
		}
		if r.failure != nil {
			failures = append(failures, r)
		}
	}
	slices.SortStableFunc(failures, func(a, b *run) int { return len(a.made()) - len(b.made()) })
	for _, r := range failures {
		t.Errorf("-seed=%d -histories=1 -steps=%d fails at step %d: %v", r.seed, *stepCount, len(r.made()), r.failedCall)
	}
	var group sync.WaitGroup
	for _, r := range failures[:min(*shrinkCount, len(failures))] {
		group.Go(func() { t.Logf("seed %d: %s", r.seed, c.shrink(r).transcript()) })
	}
	group.Wait()
	return taken
}

// The origin is a plain directory. The slow origin goes by paths and caches pages, so it is no exact model.
func TestRandomHistoriesOnTwoNodesAreNeverWorseThanOnTheOrigin(t *testing.T) {
	node.RunFor(t, timeLimit(), func(n *node.Node) {
		c := cluster{node: n, patience: node.Patience}
		for i, member := range []*node.Node{n, n.Neighbour()} {
			member.Origin = member.Backing
			c.mounts[i] = member.Mount().Mnt
		}
		t.Logf("liberties taken: %v", c.check(t))
	})
}

func TestTheBareOriginNeedsNoLiberty(t *testing.T) {
	node.RunFor(t, timeLimit(), func(n *node.Node) {
		c := cluster{node: n, patience: node.Patience, mounts: [nodeCount]string{n.Backing, n.Backing}}
		if taken := c.check(t); len(taken) > 0 {
			t.Errorf("the bare origin took these liberties: %v", taken)
		}
	})
}
