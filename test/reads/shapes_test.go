package reads

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestAnyNameThatTheOriginHoldsWorks(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		odd := []string{
			" ", "-rf", "...", "a b", "new\nline", "tab\t", `back\slash`, `"'$(x)*?[`, "%s%n", "\x01\x7f", "\xff\xfe", "\xc3",
			"caf\u00e9", "cafe\u0301", "Case", "case", "日本語", strings.Repeat("n", 255), "index", ".stagefs", ".stagefs-notes", "x (deleted)",
		}
		var names []string
		for _, name := range odd {
			names = append(names, name+"/"+name)
			n.Put(name+"/"+name, 1000)
		}
		n.Mount().Check(names...)
		n.CheckLists(n.Mnt, n.List(n.Backing)...)
		_, err := os.Stat(n.Path(strings.Repeat("n", 256)))
		n.Fails("a name of 256 bytes", err, unix.ENAMETOOLONG)
		n.Remount()
		n.CheckWarm(names...)
	})
}

func TestPathsLongerThanPathMaxWork(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Origin = n.Backing // The simulated origin works by whole paths, and cannot go this deep.
		descend := func(top string, create bool) *os.Root {
			root, err := os.OpenRoot(top)
			n.Must(err)
			for level := range 60 {
				name := fmt.Sprintf("%0200d", level)
				if create {
					n.Must(root.Mkdir(name, 0o755))
				}
				root, err = root.OpenRoot(name)
				n.Must(err)
			}
			return root
		}
		data, bottom := node.Random(2*MiB), descend(n.Backing, true)
		n.Must(bottom.WriteFile("shard", data, 0o644))
		n.Touched()
		deep := descend(n.Mount().Mnt, false)
		for range 2 {
			got, err := deep.ReadFile("shard")
			n.Must(err)
			if !bytes.Equal(got, data) {
				t.Error("wrong bytes")
			}
		}
		n.Must(deep.WriteFile("model.pt", data, 0o644))
		n.Must(deep.Rename("model.pt", "best.pt"))
		if got, err := bottom.ReadFile("best.pt"); !bytes.Equal(got, data) {
			t.Errorf("the save did not arrive: %v", err)
		}
	})
}

func TestSizesAroundEveryBoundaryReadWhole(t *testing.T) {
	eachReadPath(t, func(_ *testing.T, n *node.Node, flags ...string) {
		var names []string
		for _, size := range []int{0, 1, 4095, 4096, 4097, MiB - 1, MiB, MiB + 1, 4*MiB - 1, 4 * MiB} {
			names = append(names, fmt.Sprint(size))
			n.Put(fmt.Sprint(size), size)
		}
		n.Mount(flags...).Check(names...)
		n.CheckWarm(names...)
	})
}

func TestAMultiTerabyteSparseFileCostsOnlyWhatIsRead(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const size = 9<<40 + 17
		marks := []int64{0, 1<<31 - 3, 1<<32 - 3, 1 << 40, 4<<40 + MiB - 3, size - 6}
		file := n.Open(n.BackingPath("huge"), os.O_CREATE|os.O_WRONLY)
		for _, offset := range marks {
			_, err := file.WriteAt([]byte("marked"), offset)
			n.Must(err)
		}
		n.Touched()
		read := func() {
			huge, got := n.Open(n.Path("huge"), os.O_RDONLY), make([]byte, 6)
			defer huge.Close()
			for _, offset := range marks {
				if _, err := huge.ReadAt(got, offset); err != nil || string(got) != "marked" {
					t.Errorf("at %d: %q, %v", offset, got, err)
				}
			}
			if _, err := huge.ReadAt(got, 7<<40); err != nil || !bytes.Equal(got, make([]byte, 6)) {
				t.Errorf("in a hole: %q, %v", got, err)
			}
			if end, _ := huge.Seek(0, io.SeekEnd); end != size {
				t.Errorf("the file ends at %d", end)
			}
		}
		n.Mount("--cache-size=256M")
		read()
		waitForQuiet(n)
		if fetched := n.Network(nil)["read_bytes"]; fetched > 40*MiB {
			t.Errorf("%d MiB were fetched for seven looks", fetched/MiB)
		}
		n.Remount("--cache-size=256M")
		if fetched := n.Fetched(read); fetched != 0 {
			t.Errorf("%d bytes were fetched again", fetched)
		}
	})
}

// cp and tar trust SEEK_HOLE, so the holes of a partial copy must never show.
func TestSparseAwareProgramsCopyAPartlyCachedFileWhole(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("shard", 6*MiB)
		n.Sh(n.Backing, "truncate -s 16M shard; echo end >> shard")
		n.Touched()
		n.Mount()
		n.Sh(n.Root, `head -c1 mnt/shard >/dev/null; cp --sparse=auto mnt/shard copy; cmp copy backing/shard
			tar -cSf - -C mnt shard | tar -xf -; cmp shard backing/shard`)
	})
}

func TestALargeDirectoryListsEachEntryOnceWhileItChanges(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		want := n.Dataset(".", 3000, 0)
		n.Mount()
		directory, seen := n.Open(n.Mnt, os.O_RDONLY), map[string]int{}
		for batch := 0; ; batch++ {
			names, err := directory.Readdirnames(400)
			if err == io.EOF {
				break
			}
			n.Must(err)
			for _, name := range names {
				seen["./"+name]++
			}
			n.Must(os.Remove(n.Path(names[0])))
			n.Put(fmt.Sprint("added-", batch), 0)
			if batch == 2 {
				n.List(n.Mnt)
			}
		}
		for _, name := range want {
			if seen[name] != 1 {
				t.Fatalf("%s was listed %d times", name, seen[name])
			}
		}
		_, err := directory.Seek(0, io.SeekStart)
		n.Must(err)
		again, err := directory.Readdirnames(0)
		n.Must(err)
		if slices.Sort(again); !slices.Equal(again, n.List(n.Backing)) {
			t.Error("a rewound listing is not the directory as it is now")
		}
	})
}
