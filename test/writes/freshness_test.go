package writes

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func mustWriteAt(n *node.Node, file *os.File, data []byte, offset int) {
	n.T().Helper()
	_, err := file.WriteAt(data, int64(offset))
	n.Must(err)
}

func mustReadAt(n *node.Node, file *os.File, length, offset int) []byte {
	n.T().Helper()
	data := make([]byte, length)
	_, err := file.ReadAt(data, int64(offset))
	n.Must(err)
	return data
}

// This is MPI-IO's write, sync, barrier, sync, read. The blocks share pages.
func TestRanksOnTwoNodesReadEachOthersSyncedBlocks(t *testing.T) {
	eachTTLAndFullCache(t, func(t *testing.T, n *node.Node, ttl string) {
		const block = 10_000
		nodes := []*node.Node{n.Mount(ttl), n.Neighbour().Mount(ttl)}
		for _, name := range []string{"field.bin", "field.ckpt"} {
			var ranks []*os.File
			for _, each := range nodes {
				ranks = append(ranks, n.Open(each.Path(name), os.O_RDWR|os.O_CREATE))
			}
			for step := range byte(5) {
				for rank, file := range ranks {
					mustWriteAt(n, file, bytes.Repeat([]byte{'a' + step}, block), rank*block)
					n.Must(file.Sync())
				}
				for rank, file := range ranks {
					n.Must(file.Sync())
					if got := mustReadAt(n, file, 2*block, 0); bytes.Count(got, []byte{'a' + step}) != 2*block {
						t.Fatalf("%s, step %c: rank %d read blocks of steps %q and %q", name, 'a'+step, rank, got[0], got[block])
					}
				}
			}
		}
	})
}

func TestFsyncAndLocksShowAnotherNodesWriteAtOnceOnAnyDescriptor(t *testing.T) {
	refreshers := map[string]func(*os.File) error{
		"fsync":     (*os.File).Sync,
		"fdatasync": func(file *os.File) error { return unix.Fdatasync(int(file.Fd())) },
		"flock":     func(file *os.File) error { return flock(file, unix.LOCK_SH) },
		"fcntl":     func(file *os.File) error { return fcntl(file, unix.F_SETLK, unix.F_RDLCK, 0, 0) },
	}
	modes := map[string]int{" read-only": os.O_RDONLY, " read-write": os.O_RDWR}
	eachTTLAndFullCache(t, func(t *testing.T, n *node.Node, ttl string) {
		for call := range refreshers {
			for mode := range modes {
				n.Put(call+mode, 64*KiB)
			}
		}
		n.Mount(ttl)
		for call, refresh := range refreshers {
			for mode, flags := range modes {
				file := n.Open(n.Path(call+mode), flags)
				mustReadAt(n, file, 64*KiB, 0)
				want := node.Random(64 * KiB)
				mustWriteAt(n, n.Open(n.BackingPath(call+mode), os.O_WRONLY), want, 0)
				n.Must(refresh(file))
				if !bytes.Equal(mustReadAt(n, file, len(want), 0), want) {
					t.Errorf("after %s, a%s descriptor gave the old bytes", call, mode)
				}
			}
		}
	})
}

// As in HDF5's single-writer, multiple-reader mode, the writer appends a record and then counts it in the header.
func TestALiveReaderSeesAnotherNodesWritesWithoutAnyCall(t *testing.T) {
	const record = 8 * KiB
	readers := map[string]func(n *node.Node, name string) *os.File{
		"open for writing too": func(n *node.Node, name string) *os.File { return n.Open(n.Path(name), os.O_RDWR) },
		"changed just before": func(n *node.Node, name string) *os.File {
			n.PutBytes(name, make([]byte, record))
			return n.Open(n.Path(name), os.O_RDONLY)
		},
		"locked and unlocked": func(n *node.Node, name string) *os.File {
			file := n.Open(n.Path(name), os.O_RDONLY)
			n.Must(errors.Join(flock(file, unix.LOCK_SH), flock(file, unix.LOCK_UN)))
			return file
		},
	}
	eachTTLAndFullCache(t, func(_ *testing.T, n *node.Node, ttl string) {
		for name := range readers {
			n.PutBytes(name, make([]byte, record))
		}
		n.Mount(ttl)
		for name, open := range readers {
			reader, writer := open(n, name), n.Open(n.BackingPath(name), os.O_WRONLY)
			mustReadAt(n, reader, record, 0)
			for count := 1; count <= 3; count++ {
				added := node.Random(record)
				mustWriteAt(n, writer, added, count*record)
				mustWriteAt(n, writer, []byte{byte(count)}, 0)
				n.Within(10*time.Second, name+": the header and the record show", func() bool {
					got := make([]byte, (count+1)*record)
					_, err := reader.ReadAt(got, 0)
					return err == nil && got[0] == byte(count) && bytes.HasSuffix(got, added)
				})
			}
		}
	})
}

// Whole seconds hide most of these writes from the file's attributes. The kernel ignores the answer
// that it gets before a read, if another thread's stat has been answered meanwhile.
func TestAReadGivesAnotherNodesSyncedWriteAtOnce(t *testing.T) {
	node.RunRoomyAndFull(t, func(t *testing.T, n *node.Node) {
		other := n.At("other") // It shares the origin's client, whose own pages whole seconds would leave old.
		other.Cache += "2"
		other.Mount()
		n.Mount()
		for coarse := range 2 {
			n.Network(node.Net{"coarse": coarse})
			name := fmt.Sprint("field", coarse)
			writer := create(other, name)
			mustWriteAt(n, writer, make([]byte, 8192), 0)
			reader := n.Open(n.Path(name), os.O_RDONLY)
			for step := range byte(100) {
				if step == 50 {
					go statUntilClosed(reader)
				}
				mustWriteAt(n, writer, []byte{step}, 5000)
				n.Must(writer.Sync())
				if got := mustReadAt(n, reader, 1, 5000)[0]; got != step {
					t.Fatalf("%s: step %d read the byte of step %d", name, step, got)
				}
			}
			n.Must(reader.Close())
		}
	})
}

func statUntilClosed(file *os.File) {
	for {
		if _, err := file.Stat(); err != nil {
			return
		}
	}
}
