package everyday

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"stagefs/test/node"
)

// randomChanges is a script whose steps mostly fail, since they meet a file where they need a directory or the reverse.
func randomChanges(random *rand.Rand, steps int) string {
	path := func() string {
		return strings.Join(strings.Split(fmt.Sprintf("%03b", random.IntN(8))[:1+random.IntN(3)], ""), "/")
	}
	var lines []string
	for step := range steps {
		lines = append(lines, []string{
			"mkdir -p " + path(),
			"mkdir -p " + path(),
			fmt.Sprintf("echo %d >%s", step, path()),
			fmt.Sprintf("echo %d >>%s", step, path()),
			"rm -r " + path(),
			// Where a rename gives EXDEV, mv would begin to copy a directory into itself.
			fmt.Sprintf("from=%s to=%s; case $to/ in $from/*) ;; *) mv -T $from $to; esac", path(), path()),
			fmt.Sprintf("chmod 7%d%d %s", random.IntN(8), random.IntN(8), path()),
			fmt.Sprintf("ln -sT /no/such/%d %s", step, path()),
		}[random.IntN(8)])
		if random.IntN(steps/2) == 0 {
			lines = append(lines, "$PAUSE 0.8")
		}
	}
	return "set +e; exec 2>/dev/null\n" + strings.Join(lines, "\n") + "\n"
}

func TestRandomChangesOfThreeJobsLeaveTheTreeThatDirectWritesWould(t *testing.T) {
	const describe = `find . -mindepth 1 -printf '%p %y %m %l\n' | sort; grep -r . . | sort`
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				n.Network(node.Net{"no_exchange": int(seed % 2)})
				random := rand.New(rand.NewPCG(seed, 0))
				direct := n.UserDir("direct")
				for range 3 {
					text := randomChanges(random, 40) + describe
					want := n.Sh(direct, "PAUSE=:; "+text)
					result := n.Stagefs(stagedOut(n, "PAUSE=sleep; "+text, "--quiet")...)
					equal(n, "the warnings", result.Stderr, "")
					equal(n, "what the job sees", result.Stdout, want)
					equal(n, "the destination", n.Sh(n.BackingPath("results"), describe), want)
					if t.Failed() {
						t.Fatal("after:\n" + text)
					}
				}
			})
		})
	}
}
