package reads

import (
	"fmt"
	"testing"
	"time"

	"stagefs/test/node"
)

// eachClock runs a test on origins that have whole seconds, as Lustre does, and a wrong clock.
func eachClock(t *testing.T, skews []int, body func(t *testing.T, n *node.Node, flags ...string)) {
	t.Parallel()
	for _, skew := range skews {
		for _, readOnly := range []string{"--read-only=false", "--read-only"} {
			t.Run(fmt.Sprintf("%+ds %s", skew, readOnly), func(t *testing.T) {
				node.Run(t, func(n *node.Node) {
					n.Network(node.Net{"coarse": 1, "skew_s": skew})
					body(t, n, "--ttl=0s", readOnly)
				})
			})
		}
	}
}

// rewriteUnseen reads a new file through the mount, and rewrites it so soon that no attribute changes.
func rewriteUnseen(n *node.Node, prefix string) (name string) {
	n.T().Helper()
	attempt := 0
	n.Eventually("two writes and a read fit in one second", func() bool {
		attempt++
		name = fmt.Sprint(prefix, attempt)
		n.Put(name, 4096)
		first := n.Stat(n.BackingPath(name)).Ctim.Sec
		n.Check(name)
		n.Put(name, 4096)
		return n.Stat(n.BackingPath(name)).Ctim.Sec == first
	})
	return name
}

func TestARewriteWithinOneSecondShowsWhateverTheOriginsClockSays(t *testing.T) {
	eachClock(t, []int{-12 * 3600, -10, 10}, func(_ *testing.T, n *node.Node, flags ...string) {
		name := rewriteUnseen(n.Mount(flags...), "state")
		n.Eventually("the rewrite shows", func() bool { return n.Verify(name) == nil })

		name = rewriteUnseen(n, "last")
		n.Remount(flags...)
		n.Eventually("the next job sees a rewrite that came as this one ended", func() bool { return n.Verify(name) == nil })
	})
}

func TestTheNextJobFetchesNothingWhenTheOriginsClockIsAhead(t *testing.T) {
	eachClock(t, []int{3600}, func(_ *testing.T, n *node.Node, flags ...string) {
		names := append(n.Dataset("small", 3, 10*KiB), n.Dataset("large", 1, 3*MiB)...)
		n.Mount(flags...).Check(names...)
		// With no clock to go by, a version has settled once it has been seen unchanged for a while.
		time.Sleep(3 * time.Second)
		n.Warm(names...)
		n.Remount(flags...).CheckWarm(names...)
	})
}

func TestOneFileFromTheFutureDoesNotHideALaterRewrite(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("early", 100)
		n.Network(node.Net{"coarse": 1, "skew_s": 3600})
		n.Mount().Check("early")
		n.Network(node.Net{"skew_s": -10})
		name := rewriteUnseen(n, "state")
		n.Eventually("the rewrite shows", func() bool { return n.Verify(name) == nil })
	})
}

func TestAFileThatHasLongRestedIsReadOnceFromAnOriginWithWholeSeconds(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("model", 8*MiB)
		n.Network(node.Net{"coarse": 1, "skew_s": -86400})
		if fetched := n.Fetched(func() { n.Mount().Check("model"); n.Unmount() }); fetched != 8*MiB {
			n.T().Errorf("%d bytes were fetched", fetched)
		}
	})
}
