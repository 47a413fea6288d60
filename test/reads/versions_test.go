package reads

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestARewriteWithTheOldSizeAndMtimeIsSeen(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		rewrite := func() {
			before := n.Stat(backing(n, "shard"))
			n.Put("shard", 4*MiB)
			n.Must(unix.UtimesNano(backing(n, "shard"), []unix.Timespec{before.Atim, before.Mtim}))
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
	node.Run(t, func(n *node.Node) {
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

// checkOldOrStale reads on from an open file, which must give its own version or say that it cannot.
func checkOldOrStale(t *testing.T, held *os.File, old []byte) {
	t.Helper()
	got, err := io.ReadAll(io.NewSectionReader(held, 0, 1<<40))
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
			n.Must(os.Rename(backing(n, "next"), backing(n, name)))
		},
		"rewritten": func(n *node.Node, name string) { n.Put(name, size) },
		"shortened": func(n *node.Node, name string) { n.Put(name, size/2) },
		"removed":   func(n *node.Node, name string) { n.Must(os.Remove(backing(n, name))) },
	}
	t.Parallel()
	for what, change := range changes {
		t.Run(what, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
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
						want, _ := os.ReadFile(backing(n, name))
						if got, err := os.ReadFile(n.Path(name)); !bytes.Equal(got, want) {
							t.Errorf("%s: a new open does not give the new version (%v)", name, err)
						}
					}
					t.Log(name)
					checkOldOrStale(t, held, old)
				}
			})
		})
	}
}

func TestAnOpenFileGoesOnAfterAChangeOfMetadataElsewhere(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		changes := map[string]string{"a": "chmod 600 a", "b": "touch b", "c": "ln c c2", "d": "mv d d2"}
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

func TestAnOpenFileThatIsEditedPastItsStartGoesOnWithTheNewBytes(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		data := n.Put("table", 10*MiB)
		held := n.Open(n.Mount().Path("table"), os.O_RDONLY)
		_, err := held.Read(make([]byte, 4096))
		n.Must(err)
		copy(data[9*MiB:], "EDIT")
		_, err = n.Open(backing(n, "table"), os.O_WRONLY).WriteAt([]byte("EDIT"), 9*MiB)
		n.Must(err)
		if rest, err := io.ReadAll(held); err != nil || !bytes.Equal(rest, data[4096:]) {
			t.Errorf("the reader got %d bytes that are not the new ones (%v)", len(rest), err)
		}
	})
}

func TestAFileThatGrowsElsewhereCanBeFollowed(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		logs := map[string][]byte{"empty": nil, "small": node.Random(5000), "large": node.Random(2*MiB + 5)}
		for name, data := range logs {
			n.PutBytes(name, data)
		}
		n.Mount()
		for name, want := range logs {
			follower := n.Open(n.Path(name), os.O_RDONLY)
			writer := n.Open(backing(n, name), os.O_WRONLY|os.O_APPEND)
			var got []byte
			for step, more := range []int{0, 10, 4096, MiB, 1} {
				added := node.Random(more)
				_, err := writer.Write(added)
				n.Must(err)
				want = slices.Concat(want, added)
				if step%2 == 0 && !bytes.Equal(n.Read(n.Path(name)), want) {
					t.Errorf("%s, step %d: a new open misses what was added", name, step)
				}
				n.Within(10*time.Second, name+": the follower reaches the end", func() bool {
					read, err := io.ReadAll(follower)
					n.Must(err)
					got = append(got, read...)
					return len(got) >= len(want)
				})
				if !bytes.Equal(got, want) {
					t.Fatalf("%s, step %d: the follower got wrong bytes", name, step)
				}
			}
		}
	})
}

func TestAFailedCopyIsAnErrorNotAShortFile(t *testing.T) {
	eachReadPath(t, func(t *testing.T, n *node.Node, flags ...string) {
		contents := map[string][]byte{"large": n.Put("large", 6*MiB), "small": n.Put("small", 600*KiB)}
		n.Mount(flags...)
		for name, data := range contents {
			n.Network(node.Net{"read_errno": int(unix.EIO), "fail_at": len(data) / 2})
			got, err := os.ReadFile(n.Path(name))
			n.Fails("reading "+name, err, unix.EIO)
			if !bytes.HasPrefix(data, got) {
				t.Errorf("%s: wrong bytes came before the error", name)
			}
			n.Network(node.Net{"read_errno": 0})
			n.Check(name)
		}
	})
}

func TestPowerLossLeavesNoWrongBytesInTheCache(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(128)
		durable := append(n.Dataset("a", 2, 3*MiB), n.Dataset("b", 20, 10*KiB)...)
		var rounds [][]string
		for _, folder := range []string{"c", "d", "e"} {
			rounds = append(rounds, append(n.Dataset(folder, 2, 3*MiB), n.Dataset(folder+"/small", 20, 10*KiB)...))
		}
		n.Mount().Check(durable...)
		remount(n)
		for i, names := range rounds {
			n.Check(names...)
			time.Sleep(time.Duration(i*i) * 600 * time.Millisecond) // Cut before, around and after the index is written.
			n.Sh(n.Disk, "echo > commit; sync commit")              // The journal has the files, but maybe not their data.
			n.CutDiskPower()
			for pid := range node.Processes() {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
			n.Must(unix.Unmount(n.Mnt, unix.MNT_DETACH))
			n.RestoreDiskPower()
			n.Mount().Check(names...)
			checkWarm(n, durable...)
		}
	})
}

func TestReadersThatGetSignalsSeeNoError(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("python3")
		n.Dataset("train", 2, 4*MiB)
		n.Dataset("train/small", 20, 10*KiB)
		n.Network(node.Net{"rtt_us": 3000, "stream_mbs": 50})
		n.Mount()
		// Through ctypes, because Python's own calls hide EINTR.
		const script = `
import ctypes, glob, os, signal, zlib
libc, buffer = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(100000)
def call(result: int) -> int:
    assert result >= 0, os.strerror(ctypes.get_errno())
    return result
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
for name in sorted(glob.glob("**/*.arrow", recursive=True)):
    fd, crc = call(libc.open(name.encode(), 0)), 0
    while count := call(libc.read(fd, buffer, len(buffer))):
        crc = zlib.crc32(buffer[:count], crc)
    call(libc.close(fd))
    print(name, crc)
signal.setitimer(signal.ITIMER_REAL, 0)
`
		if got, want := n.Sh(n.Mnt, `python3 -c "$1"`, script), n.Sh(n.Backing, `python3 -c "$1"`, script); got != want || want == "" {
			t.Errorf("read\n%swant\n%s", got, want)
		}
	})
}

func TestAKilledReaderDoesNotFailAnotherOnTheSameFetch(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("shard", 3*MiB)
		n.Network(node.Net{"stream_mbs": 2})
		n.Mount()
		second := n.At("second").Mount()
		victim := n.Command("cat", n.Path("shard"))
		n.Must(victim.Start())
		n.Eventually("the fetch starts", func() bool { return n.Network(nil)["read"] > 0 })
		time.AfterFunc(50*time.Millisecond, func() { _ = victim.Process.Kill() })
		second.Check("shard")
		n.Check("shard")
	})
}
