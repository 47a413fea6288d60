package everyday

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestAutoCachesTheNetworkMountsWithNamedOriginsInside(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.HideMachinesNetworkMounts()
		unused := n.Neighbour()
		n.Put("shard", node.MiB)
		n.Put("env/module", node.MiB)
		n.As(0).Sh(n.Backing, "chown -R 2:2 .")
		n.Touched()
		n.Settle()
		args := script(n, `cd "$1"; cat shard env/module >/dev/null; echo x >result; touch env/new 2>&1 || :`, "--auto", n.Origin+"/env:static")
		result := n.Stagefs(args...)
		mentions(n, result.Stdout, "Read-only file system")
		n.CheckHolds(n.BackingPath("result"), "x\n")
		equal(n, "a line about the unused mount in "+result.Stderr, strings.Contains(result.Stderr, unused.Origin), false)
		equal(n, "what the next job fetches", n.Fetched(func() { n.Stagefs(args...) }), 0)
		leftNothing(n)
	})
}

func TestAutoSkipsAHungMountAndABrokenOneAndCachesTheRest(t *testing.T) {
	withEach(t, bothForms, func(n *node.Node, form string) {
		n.HideMachinesNetworkMounts()
		hung, broken := n.Neighbour(), n.Neighbour()
		hung.Network(node.Net{"stall": 1})
		defer hung.Network(node.Net{"stall": 0})
		broken.Network(node.Net{"errno": int(unix.ENOTCONN)})
		defer broken.Network(node.Net{"errno": 0})
		result := n.Stagefs(script(n, `grep -c " $STAGEFS_ROOT$1 .* fuse.stagefs " /proc/self/mountinfo`, "--auto", form)...)
		equal(n, "the number of mounts on the origin", result.Stdout, "1\n")
		mentions(n, result.Stderr, fmt.Sprintf("skips %q: no answer", hung.Origin), fmt.Sprintf("skips %q", broken.Origin))
	})
}

func TestAutoOnlyWarnsOfAMountThatHoldsTheCacheDirectory(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.HideMachinesNetworkMounts()
		n.Neighbour()
		result := n.Stagefs(script(n, "echo ran", "--auto", "--cache-dir="+n.Origin+"/cache")...)
		equal(n, "the output", result.Stdout, "ran\n")
		mentions(n, result.Stderr, "holds the cache directory")
	})
}

func TestASingleFileIsCachedAndItsNeighboursAreLeftAlone(t *testing.T) {
	withEach(t, bothForms, func(n *node.Node, form string) {
		data := n.Put("train.sif", 2*node.MiB)
		n.Put("neighbour", node.KiB)
		n.Must(os.Symlink("train.sif", n.BackingPath("latest.sif")))
		n.Settle()
		const text = `cat "$STAGEFS_ROOT$1/latest.sif"; cat "$1/neighbour" >/dev/null; echo x >"$1/result"
			if (: >>"$STAGEFS_ROOT$1/train.sif") 2>/dev/null; then exit 9; fi`
		args := script(n, text, n.Origin+"/latest.sif:ro", form)
		result := n.Stagefs(args...)
		equal(n, "whether the content is right", result.Stdout == string(data), true)
		mentions(n, result.Stderr, "train.sif: ")
		equal(n, "what the next job fetches", n.Fetched(func() { n.Stagefs(args...) }), node.KiB)

		n.Must(os.Remove(n.BackingPath("train.sif")))
		n.PutBytes("train.sif", []byte("new"))
		equal(n, "the replaced file", n.Stagefs(args...).Stdout, "new")
		leftNothing(n)
	})
}

func TestASingleFileMustBeReadOnly(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("train.sif", node.KiB)
		result := n.Try("stagefs", script(n, "echo ran", n.Origin+"/train.sif")...)
		equal(n, "the status", result.Code, 1)
		mentions(n, result.Stderr, "a file with :ro")
	})
}

func TestPrefetchFillsTheCacheWhileTheCommandRuns(t *testing.T) {
	withEach(t, bothForms, func(n *node.Node, form string) {
		n.Dataset("data/train", 4, node.MiB)
		n.Put("data/test", node.MiB)
		n.Put("image.sif", node.MiB)
		n.Settle()
		j := start(n, script(n, `read _; cd "$STAGEFS_ROOT$1"; cat data/train/* image.sif >/dev/null`, form, n.Origin+"/data:ro", n.Origin+"/image.sif:ro",
			"--prefetch="+n.Origin+"/data/train", "--prefetch", n.Origin+"/image.sif", "--prefetch=/no/such", "--prefetch=/etc")...)
		mentions(n, j.await(`"/etc" is in none of the origins`).output(), "/no")
		equal(n, "what is prefetched", n.Network(nil)["read_bytes"], 5*node.MiB)
		equal(n, "what the command fetches", n.Fetched(func() { equal(n, "the status", j.resume().wait(), 0) }), 0)
	})
}

func TestAPrefetchEndsWithTheCommand(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Dataset("train", 64, node.MiB)
		n.Settle()
		n.Network(node.Net{"link_mbs": 32})
		n.Stagefs(script(n, "true", n.Origin+":ro", "--prefetch="+n.Origin)...)
		leftNothing(n)
		equal(n, "whether all was fetched", n.Network(nil)["read_bytes"] >= 64*node.MiB, false)
	})
}
