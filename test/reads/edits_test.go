package reads

import (
	"bytes"
	"io"
	"os"
	"testing"

	"stagefs/test/node"
)

func readFromStart(n *node.Node, file *os.File) []byte {
	n.T().Helper()
	data, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<40))
	n.Must(err)
	return data
}

func TestAnOpenFileThatIsReadAgainGivesAnEditAtOnce(t *testing.T) {
	node.RunRoomyAndFull(t, func(t *testing.T, n *node.Node) {
		sizes := map[string][2]int{
			"same": {4, 4}, "longer": {2, 4}, "shorter": {5000, 3}, "emptied": {100, 0},
			"large": {3 * MiB, 3 * MiB}, "large and longer": {3 * MiB, 4*MiB + 1}, "large and shorter": {3 * MiB, MiB + 1},
		}
		for name, size := range sizes {
			n.Put(name, size[0])
		}
		n.Mount()
		for name, size := range sizes {
			reader := n.Open(n.Path(name), os.O_RDONLY)
			readFromStart(n, reader)
			want := n.Put(name, size[1])
			n.Eventually(name+": fstat shows the edit", func() bool {
				info, err := reader.Stat()
				return err == nil && info.ModTime().UnixNano() == new(n.Stat(n.BackingPath(name))).Mtim.Nano()
			})
			if got := readFromStart(n, reader); !bytes.Equal(got, want) {
				t.Errorf("%s: the reader got %d bytes that are not the new %d", name, len(got), len(want))
			}
		}
	})
}

func TestAReaderThatPollsAnyPlaceInAFileSeesItChange(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{{"--ttl=0s"}, {"--ttl=1s", "--read-only"}} {
		t.Run(flags[0], func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				places := map[string]int64{"start": 0, "middle": 500 * KiB}
				for name := range places {
					n.PutBytes(name, make([]byte, MiB))
				}
				n.Mount(flags...)
				for name, at := range places {
					reader, got := n.Open(n.Path(name), os.O_RDONLY), make([]byte, 4)
					readFromStart(n, reader)
					_, err := n.Open(n.BackingPath(name), os.O_WRONLY).WriteAt([]byte("stop"), at)
					n.Must(err)
					n.Eventually("the reader gets the new bytes at the "+name, func() bool {
						_, err := reader.ReadAt(got, at)
						n.Must(err)
						return string(got) == "stop"
					})
				}
			})
		})
	}
}

func TestTailFollowsALargeCachedLogThroughAppendsAndATruncation(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("train.log", 5*MiB)
		n.Mount().Warm("train.log")
		seen := n.Root + "/seen"
		tail := n.Command("sh", "-c", `exec tail -c 1 -s 0.05 -f ---disable-inotify "$0" > "$1" 2> /dev/null`, n.Path("train.log"), seen)
		n.Must(tail.Start())
		defer func() { _ = tail.Process.Kill(); _ = tail.Wait() }()
		awaitEnd := func(text string) {
			n.Eventually("tail prints "+text, func() bool {
				got, _ := os.ReadFile(seen)
				return len(got) > 0 && bytes.HasSuffix(got, []byte(text))
			})
		}
		awaitEnd("")
		n.Sh(n.Backing, "echo rotated > train.log")
		awaitEnd("rotated\n")
		n.Sh(n.Mnt, "echo epoch 2 >> train.log")
		awaitEnd("epoch 2\n")
	})
}

// Had the client given the new bytes before the new times, the fetches would not have noticed.
func TestACopyIsGivenUpIfItsFileWasEditedJustAsItWasFetched(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("weights", 8*MiB)
		n.Mount("--read-only", "--ttl=forever").Check("weights")
		n.Put("weights", 8*MiB)
		n.Eventually("the second look finds the edit", func() bool { return n.Verify("weights") == nil })
	})
}
