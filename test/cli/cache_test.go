package cli

import (
	"os"
	"strings"
	"testing"

	"stagefs/test/node"
)

func expectCached(n *node.Node, name string, want int64) {
	n.T().Helper()
	if got := n.StatusOf(n.Path(name)).Path.CachedBytes; got != want {
		n.T().Errorf("%d bytes of %s are cached, want %d", got, name, want)
	}
}

func TestPrefetchFillsAndEvictEmptiesAcrossMounts(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		n.Dataset("train", 3, node.MiB)
		n.Dataset("test", 2, node.MiB)
		second := n.Mount().At("second").Mount()
		result := expect(n, 0, args("prefetch", n.Path("train"), "second/test/"), "5 files (5.0 MiB)")
		if result.Stderr != "" {
			t.Errorf("without a terminal it printed %q", result.Stderr)
		}
		expectCached(n, ".", 5*node.MiB)
		expect(n, 0, args("evict", n.Path("train")), "3 files")
		expectCached(n, "train", 0)
		expectCached(second, "test", 2*node.MiB)
	})
}

func TestPrefetchTakesAListAndGoesOnPastWhatFails(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		for _, name := range args("a b", "\xff", "blob", "unasked") {
			n.Put(name, 1000)
		}
		n.Must(os.Symlink("blob", n.Backing+"/link"))
		n.Mount()
		list := "\ufeff# mine\r\n\r\n\"" + n.Path("a b") + "\" \r\n" + n.Path("missing") + "\r\n/etc\r\n" + n.Path("link") + "\r\n"
		n.Must(os.WriteFile(n.Root+"/list", []byte(list), 0o644))
		expect(n, 1, args("prefetch", "--from", "list"), "missing", "/etc")
		n.Sh(n.Mnt, `printf '\377\0' | stagefs prefetch --from -`)
		expectCached(n, ".", 3000)
		n.Eventually("status follows the link", func() bool { return n.StatusOf(n.Path("link")).Path.CachedBytes == 1000 })
		expect(n, 1, args("evict", n.Path("missing"), n.Path("link")), "missing")
		expectCached(n, ".", 2000)
	})
}

func TestPrefetchTakesMorePathsThanFitInOneMessage(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset(strings.Repeat(strings.Repeat("d", 250)+"/", 12)+"train", 400, 10)
		n.Mount("--ttl=forever")
		n.Must(os.WriteFile(n.Root+"/list", []byte(strings.Join(names, "\n")), 0o644))
		n.Sh(n.Mnt, `stagefs prefetch --from "$1"`, n.Root+"/list")
		expectCached(n, ".", 4000)
	})
}

func TestPrefetchSaysWhenItWillNotFit(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Dataset("train", 12, node.MiB)
		expect(n.Mount("--cache-size=8M"), 0, args("prefetch", n.Mnt), "will not fit", "--cache-size", "no room")
	})
}

func TestPrefetchDrawsABarOnATerminal(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("script")
		name := n.Dataset("train", 1, 2*node.MiB)[0]
		n.Mount("--ttl=forever").Exec("ls", "-lR", n.Mnt) // The plan now needs no origin, and the copy does.
		n.Network(node.Net{"stall": 1})
		prefetch := start(n, n.Command("script", "-qfec", "stty cols 100 rows 24; stagefs prefetch "+n.Path(name), "screen"))
		shows := func(text string) bool {
			screen, _ := os.ReadFile(n.Root + "/screen")
			return strings.Contains(string(screen), text)
		}
		n.Eventually("the bar is drawn", func() bool { return shows("/ 2.0 MiB") })
		n.Network(node.Net{"stall": 0})
		n.Must(prefetch.Wait())
		if !shows("Cached 1 file") {
			t.Errorf("the terminal got %q", n.Read(n.Root+"/screen"))
		}
	})
}

func TestCleanGivesSpaceBackMountedOrNotButKeepsPins(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		expect(n, 0, args("clean"), "no cache")
		if _, err := os.Stat(n.Cache); err == nil {
			t.Error("clean made a cache directory")
		}
		n.Dataset("train", 3, node.MiB)
		n.Dataset("pinned", 1, node.MiB)
		n.Mount().Stagefs("prefetch", n.Path("train"))
		n.Stagefs("prefetch", n.Path("pinned"), "--pin")
		expect(n, 0, args("clean"), "3 files")
		expectCached(n, ".", node.MiB)
		n.Unmount()
		n.WaitForNoProcesses()
		expect(n, 0, args("clean"), "1 file ")
		if left := n.Sh(n.Cache, "find . -size +500k"); left != "" || len(node.Processes()) > 0 {
			t.Errorf("left: %s %v", left, node.Processes())
		}
	})
}

func TestVersionAndHelpGoToStandardOutput(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		for flag, want := range map[string]string{"--version": "stagefs ", "--help": "stagefs shows"} {
			if got := n.Stagefs(flag).Stdout; !strings.HasPrefix(got, want) || strings.Contains(got, "\x1b") {
				t.Errorf("%s printed %q", flag, got)
			}
		}
		expect(n, 2, nil, "Usage:")
	})
}
