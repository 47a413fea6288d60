package writes

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestAClosedFileIsWholeOnTheOrigin(t *testing.T) {
	node.RunRoomyAndFull(t, func(_ *testing.T, n *node.Node) {
		n.Network(node.Net{"rtt_us": 5000, "stream_mbs": 100})
		n.Mount()
		for _, name := range []string{"result.txt", "model.pt"} {
			data := node.Random(4*MiB + 1)
			n.Must(os.WriteFile(n.Path(name), data, 0o644))
			n.CheckHolds(n.BackingPath(name), string(data))
		}
	})
}

func TestALogIsOnTheOriginWhenEachWriteReturns(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		log := create(n.Mount(), "train.log")
		n.Write(log, "epoch 1\n")
		n.CheckHolds(n.BackingPath("train.log"), "epoch 1\n")
		if calls := n.Cost("fsync", func() { n.Must(log.Sync()) }); calls == 0 {
			t.Error("fsync did not reach the origin")
		}
	})
}

func TestTheOriginsErrorComesFromTheCallThatItFailed(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Mount()
		n.Network(node.Net{"write_errno": int(unix.ENOSPC), "fail_at": 4})
		file := create(n, "early")
		n.Write(file, "fits")
		_, err := file.WriteString("does not")
		n.Fails("write", err, unix.ENOSPC)
		n.CheckHolds(n.Path("early"), "fits")

		n.Network(node.Net{"write_errno": int(unix.EDQUOT), "late": 1})
		for what, finish := range map[string]func(*os.File) error{"close": (*os.File).Close, "fsync": (*os.File).Sync} {
			file := create(n, what)
			n.Write(file, "does not fit")
			n.Fails(what, finish(file), unix.EDQUOT)
		}
	})
}

func TestAppendsFromTwoNodesAllLandWhole(t *testing.T) {
	eachTTLAndFullCache(t, func(t *testing.T, n *node.Node, ttl string) {
		n.Origin = n.Backing // Like Lustre, and unlike NFS, this origin appends atomically.
		other := n.Neighbour()
		other.Origin = n.Backing
		nodes := []*node.Node{n.Mount(ttl), other.Mount(ttl)}
		n.Together(4, func(worker int) error {
			log, err := os.OpenFile(nodes[worker%2].Path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
			for line := 0; line < 40 && err == nil; line++ {
				_, err = fmt.Fprintf(log, "%d:%d\n", worker, line)
			}
			return errors.Join(err, log.Close())
		})
		lines := strings.Fields(string(n.Read(n.BackingPath("log"))))
		if slices.Sort(lines); len(lines) != 160 || len(slices.Compact(lines)) != 160 {
			t.Errorf("the log has %d lines, not 160 different ones", len(lines))
		}
	})
}

func TestAWriteReplacesTheCachedCopy(t *testing.T) {
	edits := map[string]func(n *node.Node, file *os.File, data []byte) []byte{
		"write": func(n *node.Node, file *os.File, data []byte) []byte {
			n.Write(file, "EDIT")
			return slices.Concat([]byte("EDIT"), data[4:])
		},
		"mmap": func(n *node.Node, file *os.File, data []byte) []byte {
			shared := n.Map(file, unix.PROT_READ|unix.PROT_WRITE)
			copy(shared, "EDIT")
			n.Must(unix.Munmap(shared))
			return slices.Concat([]byte("EDIT"), data[4:])
		},
		"truncate": func(n *node.Node, file *os.File, data []byte) []byte {
			n.Must(os.Truncate(file.Name(), 10))
			n.Must(file.Truncate(int64(len(data))))
			return slices.Concat(data[:10], make([]byte, len(data)-10))
		},
		"punch": func(n *node.Node, file *os.File, data []byte) []byte {
			n.Must(unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 4096))
			return slices.Concat(make([]byte, 4096), data[4096:])
		},
	}
	eachTTLAndFullCache(t, func(t *testing.T, n *node.Node, ttl string) {
		large := node.Random(4 * MiB)
		sizes := map[string][]byte{"-small": large[:10*KiB], "-large": large}
		for how := range edits {
			for size, data := range sizes {
				n.PutBytes(how+size, data)
			}
		}
		n.Mount(ttl)
		for how, edit := range edits {
			for size, data := range sizes {
				name := how + size
				n.Check(name)
				reader, writer := n.Open(n.Path(name), os.O_RDONLY), n.Open(n.Path(name), os.O_RDWR)
				want := edit(n, writer, data)
				n.Must(writer.Close())
				n.CheckHolds(n.BackingPath(name), string(want))
				n.CheckHolds(n.Path(name), string(want))
				got := make([]byte, len(data))
				_, err := reader.ReadAt(got, 0)
				if err != nil || !bytes.Equal(got, want) {
					t.Errorf("%s: an earlier reader got the wrong bytes, or %v", name, err)
				}
			}
		}
	})
}

func TestSharedMappingsOfOneFileSeeEachOther(t *testing.T) {
	eachTTLAndFullCache(t, func(t *testing.T, n *node.Node, ttl string) {
		n.PutBytes("table", make([]byte, 8192))
		n.Mount(ttl).Check("table")
		reader := n.Map(n.Open(n.Path("table"), os.O_RDONLY), unix.PROT_READ)
		file := n.Open(n.Path("table"), os.O_RDWR)
		first := n.Map(file, unix.PROT_READ|unix.PROT_WRITE)
		n.Must(file.Close())
		copy(first, "one")
		n.Must(unix.Msync(first, unix.MS_SYNC))
		n.Touched()
		n.Settle() // The file is old enough to be cached again, and is still mapped.
		second := n.Map(n.Open(n.Path("table"), os.O_RDWR), unix.PROT_READ|unix.PROT_WRITE)
		copy(second[3:], "two")
		if string(first[:6]) != "onetwo" || string(reader[:6]) != "onetwo" {
			t.Errorf("the mappings hold %q and %q", first[:6], reader[:6])
		}
		n.Must(unix.Msync(second, unix.MS_SYNC))
		n.CheckHolds(n.BackingPath("table"), "onetwo"+strings.Repeat("\x00", 8186))
	})
}

func TestAFileThatWasWrittenIsCachedOnceItRests(t *testing.T) {
	eachTTL(t, func(_ *testing.T, n *node.Node, ttl string) {
		n.Mount(ttl)
		for _, name := range []string{"cache.arrow", "model.pt"} {
			data := node.Random(2 * MiB)
			n.Must(os.WriteFile(n.Path(name), data, 0o644))
		}
		n.Eventually("a read fetches nothing", func() bool {
			return n.Fetched(func() {
				n.Sh(n.Mnt, `for name in *; do dd if=$name iflag=nocache count=0 status=none; cmp $name "$1/$name"; done`, n.Backing)
			}) == 0
		})
	})
}

func TestAFileStaysReadableWhenItIsUnlinkedOrReplacedThroughTheMount(t *testing.T) {
	eachTTLAndFullCache(t, func(t *testing.T, n *node.Node, ttl string) {
		changes := map[string]string{"a": "rm a", "b": "echo > new; mv new b", "d/e": "mv d f"}
		data := node.Random(3 * MiB)
		for name := range changes {
			n.PutBytes(name, data)
		}
		n.Mount(ttl)
		for name, change := range changes {
			held, got := n.Open(n.Path(name), os.O_RDONLY), make([]byte, len(data))
			n.Sh(n.Mnt, change)
			if _, err := held.ReadAt(got, 0); err != nil || !bytes.Equal(got, data) {
				t.Errorf("after %q the reader got the wrong bytes, or %v", change, err)
			}
			if info, err := held.Stat(); err != nil || info.Size() != int64(len(data)) {
				t.Errorf("after %q fstat gave %v, %v", change, info, err)
			}
		}
	})
}
