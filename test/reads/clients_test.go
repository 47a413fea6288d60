package reads

import (
	"io"
	"os"
	"testing"
	"time"

	"stagefs/test/node"
)

// putDated is Put for a file with a fixed mtime, as from an archive.
func putDated(n *node.Node, name string, size int, mtime int64) []byte {
	data := n.Put(name, size)
	n.Must(os.Chtimes(n.BackingPath(name), time.Time{}, time.Unix(mtime, 0)))
	return data
}

// mountAtOnce does not wait for files to settle, since their times say that they are old.
func mountAtOnce(n *node.Node, flags ...string) {
	n.Stagefs(append([]string{"mount", n.Origin, n.Mnt}, flags...)...)
}

func TestOnSSHFSEachOpenGivesARewriteThatNoAttributeShows(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.StartOrigin(node.Net{"sshfs": 1})
		mountAtOnce(n)
		for _, flags := range []int{os.O_RDONLY, os.O_RDONLY, os.O_RDWR, os.O_RDONLY} {
			want := putDated(n, "version", 10*KiB, 1)
			file := n.Open(n.Path("version"), flags)
			got, err := io.ReadAll(file)
			if err != nil || string(got) != string(want) {
				t.Errorf("an open with the flags %#o gave other bytes than the origin has (%v)", flags, err)
			}
			n.Must(file.Close())
			n.Eventually("the file is released", func() bool { return n.MountStatus().OpenFiles == 0 })
		}
	})
}

func TestAFileIsReadAndCachedAlthoughItsDescriptorDiedWithAConnection(t *testing.T) {
	t.Parallel()
	for client, settings := range map[string]node.Net{"GlusterFS": {"skew_s": -60}, "sshfs": {"sshfs": 1}} {
		t.Run(client, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				n.StartOrigin(settings)
				want := putDated(n, "shard", 3*MiB, 1)
				mountAtOnce(n, "--read-only", "--timeout=20s")
				file := n.Open(n.Path("shard"), os.O_RDONLY)
				n.Network(node.Net{"session": 1})
				got, err := io.ReadAll(file)
				if err != nil || string(got) != string(want) {
					t.Errorf("the open file gave %d bytes that are not the origin's (%v)", len(got), err)
				}
				n.Must(file.Close())
				n.Warm("shard")
			})
		})
	}
}

// The copy could as well have parts of both versions, had the edit come while it was fetched.
func TestTheNextJobGetsAnEditThatTheKernelsAttributesStillHide(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.StartOrigin(node.Net{"sshfs": 1, "attr_ms": 600_000})
		putDated(n, "weights", 3*MiB, 1)
		mountAtOnce(n, "--read-only", "--ttl=forever")
		n.Warm("weights")
		n.Unmount()
		n.Stat(n.Origin + "/weights")
		putDated(n, "weights", 3*MiB, 2)
		mountAtOnce(n, "--read-only", "--ttl=forever")
		n.Check("weights")
	})
}

// On MooseFS the new times come a moment after the new bytes, which may be after the next job's start.
func TestAJobLeavesNoCopyWithPartsOfTwoVersions(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Network(node.Net{"coarse": 1, "file_times": 1})
		n.Put("weights", 3*MiB)
		mountAtOnce(n, "--read-only")
		file := n.Open(n.Path("weights"), os.O_RDONLY)
		_, err := file.ReadAt(make([]byte, 1), 0)
		n.Must(err)
		n.Put("weights", 3*MiB)
		_, err = file.ReadAt(make([]byte, 1), 3*MiB-1)
		n.Must(err)
		n.Must(file.Close())
		n.Network(node.Net{"file_times": 2})
		n.Stop()

		n.Network(node.Net{"file_times": 1})
		mountAtOnce(n, "--read-only")
		n.Check("weights")
	})
}
