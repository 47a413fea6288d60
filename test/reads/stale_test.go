package reads

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// A path takes several round trips, so its answer comes long after the origin has shown that it is up.
func TestASlowOriginThatIsUpNeverGivesAnOldAnswer(t *testing.T) {
	t.Parallel()
	for what, look := range map[string]string{
		"open":      `cat "$1/runs/7/model.pt"`,
		"stat":      `stat -c %s "$1/runs/7/model.pt"`,
		"listing":   `ls "$1/runs/7"`,
		"not found": `test -e "$1/runs/7/done" && echo found || echo missing`,
	} {
		t.Run(what, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				n.PutBytes("runs/7/model.pt", []byte("old"))
				n.Mount("--ttl=0s").Sh("/", look, n.Mnt)
				n.Sh(n.Backing+"/runs/7", "printf newer > next; mv next model.pt; touch done")
				n.Network(node.Net{"rtt_us": 500_000})
				got := n.Sh("/", look, n.Mnt)
				n.Network(node.Net{"rtt_us": 0})
				if want := n.Sh("/", look, n.Backing); got != want {
					t.Errorf("the mount gave %q, and the origin %q", got, want)
				}
				if stale := n.MountStatus().StaleAnswers; stale != 0 {
					t.Errorf("%d stale answers are counted", stale)
				}
			})
		})
	}
}

func TestAnswersGivenWhileTheOriginIsDownAreCountedAndTheFirstIsLogged(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("train", 3, 10*KiB)
		n.Mount("--ttl=1ms").Warm(names...)
		n.Network(node.Net{"errno": int(unix.ENOTCONN)})
		n.Check(names...)
		n.Check(names...)
		if stale := n.MountStatus().StaleAnswers; stale < int64(2*len(names)) {
			t.Errorf("%d stale answers are counted for %d opens", stale, 2*len(names))
		}
		n.Eventually("the log has one line about them", func() bool { return strings.Count(n.Log(), "past the TTL") == 1 })

		n.Put(names[0], 20*KiB)
		n.Network(node.Net{"errno": 0})
		n.Eventually("the origin is up", func() bool { return n.MountStatus().OriginState == "up" })
		before := n.MountStatus().StaleAnswers
		n.Check(names...)
		_, err := os.Stat(n.Path(names[0]))
		n.Must(err)
		if after := n.MountStatus().StaleAnswers; after != before {
			t.Errorf("the count went from %d to %d with the origin up", before, after)
		}
	})
}
