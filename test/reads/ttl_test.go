package reads

import (
	"testing"

	"stagefs/test/node"
)

// view is all that a program sees of the directory that prepareChanges fills, under top.
func view(n *node.Node, top string) string {
	n.T().Helper()
	return n.Sh(n.Root, `ls -A "$1"/d; for name in changed removed added swapped; do
		stat -c "$name %F %a %s" "$1"/d/$name 2>/dev/null || echo no $name; cat "$1"/d/$name 2>/dev/null | cksum; done`, top)
}

// prepareChanges fills a directory, and returns what changes it in every way behind the mount's back.
func prepareChanges(n *node.Node) (change func()) {
	for _, name := range []string{"changed", "removed", "swapped"} {
		n.Put("d/"+name, 100)
	}
	return func() {
		n.Put("d/changed", 200)
		n.Put("d/added", 300)
		n.Sh(n.Backing, "chmod 600 d/changed; rm d/removed d/swapped; mkdir d/swapped")
	}
}

func TestByDefaultEveryOpenStatAndListingIsFresh(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		change := prepareChanges(n)
		view(n, n.Mount().Mnt)
		change()
		if got, want := view(n, n.Mnt), view(n, n.Backing); got != want {
			t.Errorf("the mount shows\n%sand the origin\n%s", got, want)
		}
	})
}

func TestADirectoryThatIsReplacedElsewhereShowsItsNewFiles(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("latest/model", 100)
		n.Put("latest/old", 100)
		n.Mount().Check("latest/model", "latest/old")
		n.Sh(n.Backing, "mv latest previous")
		n.Put("latest/model", 100)
		n.Put("latest/new", 100)
		n.Check("latest/model", "latest/new")
		const tree = "find . -type f -exec cksum {} + | sort"
		if got, want := n.Sh(n.Mnt, tree), n.Sh(n.Backing, tree); got != want {
			t.Errorf("the mount shows\n%sand the origin\n%s", got, want)
		}
	})
}

func TestWithinTheTTLMetadataAndNotFoundCostNoCalls(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--ttl=1h", "--ttl=forever", "--read-only"} {
		t.Run(flag, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				change := prepareChanges(n)
				before := view(n, n.Mount(flag).Mnt)
				waitForQuiet(n)
				change()
				var after string
				if calls := n.Cost("calls", func() { after = view(n, n.Mnt) }); calls != 0 || after != before {
					t.Errorf("%d calls reached the origin, and the view went from\n%sto\n%s", calls, before, after)
				}
				n.Remount(flag)
				if got, want := view(n, n.Mnt), view(n, n.Backing); got != want {
					t.Errorf("the next mount shows\n%sand the origin\n%s", got, want)
				}
			})
		})
	}
}

func TestChangesShowOnceTheTTLHasPassed(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		change := prepareChanges(n)
		view(n, n.Mount("--ttl=1s").Mnt)
		change()
		want := view(n, n.Backing)
		n.Eventually("the mount catches up", func() bool { return view(n, n.Mnt) == want })
	})
}

func TestAnUnchangedFileIsNotFetchedAgainAfterTheTTL(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("train", 2, 2*MiB)
		n.Mount("--ttl=100ms").Check(names...)
		n.Eventually("the origin is asked again", func() bool { return n.Cost("calls", func() { n.CheckWarm(names...) }) > 0 })
	})
}
