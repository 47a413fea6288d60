package reads

import (
	"bytes"
	"io"
	"os"
	"slices"
	"testing"

	"stagefs/test/node"
)

// The other tests with a full cache rely on this.
func TestACacheWithNoRoomKeepsNothingAndFailsNoRead(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("small", 100)
		n.Put("large", 4*MiB)
		n.LeaveNoRoom()
		n.Mount().Check("small", "large")
		if fetched := fetchedBy(n, "small", "large"); fetched < 4*MiB+100 {
			t.Errorf("a second read fetched only %d bytes", fetched)
		}
		if n.MountStatus().BypassBytes == 0 {
			t.Error("nothing is counted as read for want of room")
		}
	})
}

const (
	halfReadSize = 20 * MiB
	halfReadHead = 2 * MiB
)

// openAndReadHead opens a file of the mount, and reads its start.
func openAndReadHead(n *node.Node, name string) *os.File {
	n.T().Helper()
	file := n.Open(n.Path(name), os.O_RDONLY)
	_, err := io.CopyN(io.Discard, file, halfReadHead)
	n.Must(err)
	return file
}

// waysToHoldNoCopy mount, and then return open files whose start was read and is not in the cache.
var waysToHoldNoCopy = map[string]func(n *node.Node, names []string) []*os.File{
	"the cache has no room": func(n *node.Node, names []string) []*os.File {
		n.LeaveNoRoom()
		return openAll(n.Mount(), names)
	},
	"the cache is full of files in use": func(n *node.Node, names []string) []*os.File {
		filler := n.Dataset("filler", 8, MiB)
		n.Mount("--cache-size=8M").Check(slices.Repeat(filler, 2)...)
		return openAll(n, names)
	},
	"the kernel kept the pages of an earlier open": func(n *node.Node, names []string) []*os.File {
		n.LeaveNoRoom()
		for _, file := range openAll(n.Mount(), names) {
			n.Must(file.Close())
		}
		return openAll(n, names)
	},
	"the copy was evicted": func(n *node.Node, names []string) []*os.File {
		files := openAll(n.Mount(), names)
		n.Stagefs("evict", n.Mnt)
		return files
	},
	"the cache disk died": func(n *node.Node, names []string) []*os.File {
		n.LoopDisk(160)
		files := openAll(n.Mount("--cache-size=128M"), names)
		n.CutDiskPower()
		return files
	},
}

func openAll(n *node.Node, names []string) (files []*os.File) {
	n.T().Helper()
	for _, name := range names {
		files = append(files, openAndReadHead(n, name))
	}
	return files
}

func TestAnOpenFileThatGaveUncachedBytesFollowsOnlyGrowth(t *testing.T) {
	type edit struct{ at, length int }
	edits := map[string][]edit{
		"rewritten":        {{0, halfReadSize}},
		"rewritten larger": {{0, halfReadSize + MiB}},
		"edited twice":     {{MiB + 5, 8}, {halfReadSize - 8, 8}},
		"appended to":      {{halfReadSize, MiB + 1}},
	}
	names := []string{"rewritten", "rewritten larger", "edited twice", "appended to"}
	t.Parallel()
	for way, open := range waysToHoldNoCopy {
		t.Run(way, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				old := node.Random(halfReadSize)
				for _, name := range names {
					n.PutBytes(name, old)
				}
				files := open(n, names)
				for _, name := range names {
					writer := n.Open(n.BackingPath(name), os.O_WRONLY)
					for _, e := range edits[name] {
						_, err := writer.WriteAt(node.Random(e.length), int64(e.at))
						n.Must(err)
					}
				}
				n.Touched()
				n.Settle()
				for i, name := range names {
					t.Log(name)
					if name != "appended to" {
						checkRestIsOldOrStale(t, files[i], old, halfReadHead)
						continue
					}
					rest, err := io.ReadAll(files[i])
					if err != nil || !bytes.Equal(rest, n.Read(n.BackingPath(name))[halfReadHead:]) {
						t.Errorf("the reader of a file that only grew got %d more bytes and %v", len(rest), err)
					}
				}
			})
		})
	}
}
