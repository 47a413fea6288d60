package reads

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestARewriteWithTheOldSizeAndMtimeIsSeen(t *testing.T) {
	node.RunRoomyAndFull(t, func(_ *testing.T, n *node.Node) {
		rewrite := func() {
			before := n.Stat(n.BackingPath("shard"))
			n.Put("shard", 4*MiB)
			n.Must(unix.UtimesNano(n.BackingPath("shard"), []unix.Timespec{before.Atim, before.Mtim}))
		}
		n.Put("shard", 4*MiB)
		n.Mount()
		n.Read(n.Path("shard")) // This keeps the pages, unlike Check.
		rewrite()
		n.Check("shard")
		n.Settle()
		n.Check("shard")
		n.Unmount()
		rewrite()
		n.Mount().Check("shard")
	})
}

func TestRewritesWithinOneSecondAreSeenOnAnOriginWithWholeSeconds(t *testing.T) {
	node.RunRoomyAndFull(t, func(t *testing.T, n *node.Node) {
		n.Network(node.Net{"coarse": 1})
		n.Mount()
		for range 10 {
			if data := n.Put("state", 10*KiB); !bytes.Equal(n.Read(n.Path("state")), data) {
				t.Fatal("the old bytes were served")
			}
		}
		n.Put("state", 10*KiB) // The last version is first read when its timestamp is old.
		n.Settle()
		n.Check("state")
	})
}

// checkRestIsOldOrStale reads an open file from an offset on. It must give its own version, or say that it cannot.
func checkRestIsOldOrStale(t *testing.T, held *os.File, version []byte, from int64) {
	t.Helper()
	old := version[from:]
	got, err := io.ReadAll(io.NewSectionReader(held, from, 1<<40))
	if !bytes.HasPrefix(old, got) {
		t.Errorf("the open file gave bytes of another version, within the first %d", len(got))
	}
	if err == nil && len(got) != len(old) {
		t.Errorf("the open file ended after %d of %d bytes, without an error", len(got), len(old))
	}
	if err != nil && !errors.Is(err, unix.ESTALE) && !errors.Is(err, unix.EIO) {
		t.Errorf("the open file gave %v", err)
	}
}

func TestAnOpenFileNeverMixesTwoVersions(t *testing.T) {
	const size = 12 * MiB
	changes := map[string]func(n *node.Node, name string){
		"replaced": func(n *node.Node, name string) {
			n.Put("next", size/2)
			n.Must(os.Rename(n.BackingPath("next"), n.BackingPath(name)))
		},
		"rewritten": func(n *node.Node, name string) { n.Put(name, size) },
		"shortened": func(n *node.Node, name string) { n.Put(name, size/2) },
		"longer":    func(n *node.Node, name string) { n.Put(name, size+100) },
		"removed":   func(n *node.Node, name string) { n.Must(os.Remove(n.BackingPath(name))) },
	}
	t.Parallel()
	for what, change := range changes {
		t.Run(what, func(t *testing.T) {
			node.RunRoomyAndFull(t, func(t *testing.T, n *node.Node) {
				old := node.Random(size)
				names := []string{"unnoticed", "reopened", "complete"}
				for _, name := range names {
					n.PutBytes(name, old)
				}
				n.Mount().Check("complete")
				for _, name := range names {
					held := n.Open(n.Path(name), os.O_RDONLY)
					_, err := held.Read(make([]byte, 4096))
					n.Must(err)
					change(n, name)
					if name != "unnoticed" {
						want, _ := os.ReadFile(n.BackingPath(name))
						if got, err := os.ReadFile(n.Path(name)); !bytes.Equal(got, want) {
							t.Errorf("%s: a new open does not give the new version (%v)", name, err)
						}
					}
					t.Log(name)
					checkRestIsOldOrStale(t, held, old, 4096)
				}
			})
		})
	}
}

func TestAnOpenFileGoesOnAfterAChangeOfMetadataElsewhere(t *testing.T) {
	node.RunRoomyAndFull(t, func(t *testing.T, n *node.Node) {
		changes := map[string]string{"a": "chmod 600 a", "c": "ln c c2", "e": "rm e"}
		if n.HasRoom() { // Only a comparison with the cached bytes tells these from a rewrite.
			changes["b"], changes["d"] = "touch b", "mv d d2"
		}
		data := node.Random(10 * MiB)
		for name := range changes {
			n.PutBytes(name, data)
		}
		n.Mount()
		for name, change := range changes {
			held, head := n.Open(n.Path(name), os.O_RDONLY), make([]byte, 4096)
			_, err := held.Read(head)
			n.Must(err)
			n.Sh(n.Backing, change)
			rest, err := io.ReadAll(held)
			if err != nil || !bytes.Equal(append(head, rest...), data) {
				t.Errorf("after %q the reader got %d bytes and %v", change, len(rest), err)
			}
		}
	})
}

func TestAnEditInWhatAnOpenFileHasReadIsNeverMixedIn(t *testing.T) {
	node.RunRoomyAndFull(t, func(_ *testing.T, n *node.Node) {
		n.Put("table", 60*MiB)
		held := n.Open(n.Mount().Path("table"), os.O_RDONLY)
		_, err := io.CopyN(io.Discard, held, 4*MiB)
		n.Must(err)
		writer := n.Open(n.BackingPath("table"), os.O_WRONLY)
		for _, at := range []int64{3 * MiB, 59 * MiB} {
			_, err = writer.WriteAt([]byte("EDIT"), at)
			n.Must(err)
		}
		_, err = held.ReadAt(make([]byte, 4), 59*MiB)
		n.Fails("a read of new bytes after old ones", err, unix.ESTALE)
	})
}

func TestAnOpenFileThatIsEditedPastItsStartGoesOnWithTheNewBytes(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		data := n.Put("table", 10*MiB)
		held := n.Open(n.Mount().Path("table"), os.O_RDONLY)
		_, err := held.Read(make([]byte, 4096))
		n.Must(err)
		copy(data[9*MiB:], "EDIT")
		_, err = n.Open(n.BackingPath("table"), os.O_WRONLY).WriteAt([]byte("EDIT"), 9*MiB)
		n.Must(err)
		if rest, err := io.ReadAll(held); err != nil || !bytes.Equal(rest, data[4096:]) {
			t.Errorf("the reader got %d bytes that are not the new ones (%v)", len(rest), err)
		}
	})
}

func TestAFileThatGrowsElsewhereCanBeFollowed(t *testing.T) {
	node.RunRoomyAndFull(t, func(t *testing.T, n *node.Node) {
		logs := map[string][]byte{"empty": nil, "small": node.Random(5000), "large": node.Random(2*MiB + 5)}
		for name, data := range logs {
			n.PutBytes(name, data)
		}
		n.Mount()
		for name, want := range logs {
			follower := n.Open(n.Path(name), os.O_RDONLY)
			writer := n.Open(n.BackingPath(name), os.O_WRONLY|os.O_APPEND)
			var got []byte
			for step, more := range []int{0, 10, 4087, 4096, MiB, 1} {
				added := node.Random(more)
				_, err := writer.Write(added)
				n.Must(err)
				want = slices.Concat(want, added)
				if step%2 == 0 && !bytes.Equal(n.Read(n.Path(name)), want) {
					t.Errorf("%s, step %d: a new open misses what was added", name, step)
				}
				read, err := io.ReadAll(follower)
				n.Must(err)
				if got = append(got, read...); !bytes.Equal(got, want) {
					t.Fatalf("%s, step %d: the follower has %d bytes, which are not the file's %d", name, step, len(got), len(want))
				}
			}
		}
	})
}
