package reads

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"testing"

	"stagefs/test/node"
)

func TestWarmReadsSkipTheOriginAcrossRemounts(t *testing.T) {
	eachReadPath(t, func(_ *testing.T, n *node.Node, flags ...string) {
		names := append(n.Dataset("large", 2, 4*MiB+123), n.Dataset("small", 3, 5000)...)
		n.Mount(flags...).Check(names...)
		n.CheckWarm(names...)
		n.Remount(flags...)
		n.CheckWarm(names...)
	})
}

func TestAPlainUserGetsTheSameCache(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Dataset("train", 3, 4*MiB+123)
		user := n.As(node.User).Mount()
		want := n.Sh(n.Backing, "cksum train/*")
		read := func() {
			if got := user.Sh(n.Mnt, "cksum train/*"); got != want {
				t.Fatalf("read\n%swant\n%s", got, want)
			}
		}
		read()
		user.Remount()
		if fetched := n.Fetched(read); fetched != 0 {
			t.Errorf("%d bytes were fetched again", fetched)
		}
		if n.As(node.OtherUser).Try("ls", n.Mnt).Code == 0 {
			t.Error("another user entered the mount")
		}
	})
}

func TestTwoMountsShareOneCache(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("train", 3, 4*MiB)
		n.Mount()
		second := n.At("second").Mount("--read-only")
		n.Check(names...)
		second.CheckWarm(names...)
		n.Unmount()
		second.CheckWarm(names...)
	})
}

func TestAMountOfASubdirectorySharesItsParentsEntries(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		data := n.Put("sets/train/shard", 2*MiB)
		n.Mount().Check("sets/train/shard")
		inner := n.At("inner")
		inner.Origin += "/sets"
		inner.Mount()
		fetched := n.Fetched(func() {
			if !bytes.Equal(n.Read(inner.Path("train/shard")), data) {
				t.Error("wrong bytes")
			}
		})
		if fetched != 0 {
			t.Errorf("%d bytes were fetched again", fetched)
		}
	})
}

func TestEightReadersFetchAFileOnce(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const size = 24 * MiB
		data := n.Put("shard", size)
		n.Network(node.Net{"rtt_us": 1000, "stream_mbs": 100})
		n.Mount()
		fetched := n.Fetched(func() {
			n.Together(8, func(int) error {
				got, err := os.ReadFile(n.Path("shard"))
				if err == nil && !bytes.Equal(got, data) {
					return errors.New("wrong bytes")
				}
				return err
			})
		})
		if fetched > size*11/10 {
			t.Errorf("the origin sent %d bytes of %d, and the server asked for %d", fetched, size, n.MountStatus().FetchedBytes)
		}
	})
}

func TestALookAtAHeaderCopiesLittle(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Sh(n.Backing, "truncate -s 64M a.bam b.bam c.bam d.bam")
		n.Touched()
		n.Mount()
		fetched := n.Fetched(func() {
			n.Sh(n.Mnt, "head -qc4096 *.bam >/dev/null")
			waitForQuiet(n)
		})
		if fetched > 4*4*MiB {
			t.Errorf("%d MiB were fetched for four headers", fetched/MiB)
		}
	})
}

func TestAChunkThatAProgramWaitsForIsFetchedInPartsAndOnce(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("library", 8*MiB)
		n.Mount()
		_, err := n.Open(n.Path("library"), os.O_RDONLY).ReadAt(make([]byte, 4096), 3*MiB+8192)
		n.Must(err)
		if sent := n.Network(nil); sent["read"] < 4 || sent["read_bytes"] != MiB {
			t.Errorf("the origin sent %d bytes in %d reads", sent["read_bytes"], sent["read"])
		}
	})
}

func TestAFileThatIsReadAllOverIsCompletedInTheBackground(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("shard", 32*MiB)
		n.Mount()
		file := n.Open(n.Path("shard"), os.O_RDONLY)
		for _, chunk := range rand.New(rand.NewPCG(1, 1)).Perm(32)[:16] {
			_, err := file.ReadAt(make([]byte, 4096), int64(chunk)*MiB+8192)
			n.Must(err)
		}
		n.Eventually("the rest is fetched", func() bool { return n.StatusOf(n.Path("shard")).Path.CachedBytes >= 32*MiB })
		n.CheckWarm("shard")
	})
}
