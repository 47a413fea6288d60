package nextjob

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"stagefs/test/node"
)

const noTrace = "--trace-dir=none"

func TestTheNextJobChecksItsFilesInParallelAndFetchesNothing(t *testing.T) {
	onNode(t, func(n *node.Node) {
		tree(n, 2, 150)
		const read = "cat */* | cksum"
		runJob(n, ":ro", read, noTrace)
		n.Network(node.Net{"rtt_us": roundTrip})
		next := runJob(n, ":ro", read, noTrace)
		next.atMost(n, "read_bytes", 0)
		next.inParallel(n)
	})
}

func TestTheNextJobSeesAFileThatWasRewrittenInPlace(t *testing.T) {
	onNode(t, func(n *node.Node) {
		names := tree(n, 1, 50)
		for _, mode := range []string{":ro", ":rw"} {
			runJob(n, mode, "cksum */*")
			n.Put(names[30], fileSize)
			runJob(n, mode, "cksum */*").atMost(n, "read_bytes", 2*fileSize)
		}
	})
}

func TestAListingAnswersForMissingNames(t *testing.T) {
	onNode(t, func(n *node.Node) {
		tree(n, 1, 20)
		const search = "for i in $(seq 300); do test ! -e class-000/module$i.so; done"
		runJob(n, ":ro", "ls class-000; "+search, noTrace).atMost(n, "calls", 100)
	})
}

func TestAWalkHasTheDirectoriesAheadOfItListedInParallel(t *testing.T) {
	onNode(t, func(n *node.Node) {
		tree(n, 60, 2)
		n.StartOrigin(node.Net{"rtt_us": roundTrip, "attr_ms": 1000})
		runJob(n, ":ro", "find . -type f -printf '%p %s\\n' | sort", noTrace).inParallel(n)
	})
}

func TestReadingAFewFilesOfEachDirectoryFetchesLittleMore(t *testing.T) {
	onNode(t, func(n *node.Node) {
		const size = 32 * KiB
		var sample []string
		for i := range 12 {
			names := n.Dataset(fmt.Sprint("class-", i), 100, size)
			for at := 0; at < len(names); at += 20 {
				sample = append(sample, names[at])
			}
		}
		n.Network(node.Net{"rtt_us": 1000})
		runJob(n, ":ro", "cksum "+strings.Join(sample, " ")).atMost(n, "read_bytes", 3*len(sample)*size)
	})
}

func TestADirectoryThatCanBeSearchedButNotListedWorksInEveryMode(t *testing.T) {
	onNode(t, func(n *node.Node) {
		names := n.Dataset("hidden/inner", 10, fileSize)
		n.Put("locked/file", fileSize)
		change(n, "chmod 711 hidden hidden/inner; chmod 744 locked")
		script := "cksum " + strings.Join(names, " ") + "; ls hidden hidden/inner 2>&1 || :; ls locked; cat locked/file hidden/inner/new 2>&1 || :"
		for _, mode := range []string{":ro", ":static"} {
			change(n, "rm -f hidden/inner/new")
			runJob(n, mode, script)
			change(n, "echo new > hidden/inner/new")
			runJob(n, mode, script)
		}
	})
}

// Every rank of a job lists the dataset at its start.
func TestOpenListingsOfOneDirectoryAreEachComplete(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const files = 2000
		n.Dataset("images", files, 0)
		n.Mount("--read-only")
		var listings []*os.File
		for range 16 {
			listing := n.Open(n.Path("images"), os.O_RDONLY)
			_, err := listing.Readdirnames(1)
			n.Must(err)
			listings = append(listings, listing)
		}
		rereads := n.Cost("readdir", func() {
			for _, listing := range listings {
				if rest, err := listing.Readdirnames(0); len(rest) != files-1 {
					t.Errorf("a listing went on with %d names and %v", len(rest), err)
				}
			}
		})
		if rereads != 0 {
			t.Errorf("the origin was listed again, with %d calls", rereads)
		}
	})
}

func TestEvictingManyPathsForgetsJustThose(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("d", 1000, 100)
		n.Mount("--ttl=forever").Stagefs("prefetch", n.Path("d"))
		n.Sh(n.Mnt, `stagefs evict "$@"`, names[100:]...)
		if left := n.StatusOf(n.Path("d")).Path.CachedFiles; left != 100 {
			t.Errorf("%d files are left, not 100", left)
		}
	})
}
