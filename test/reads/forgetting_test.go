//go:build soak

package reads

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// putInMemory makes empty files in an origin that is a tmpfs, and returns their names.
func putInMemory(n *node.Node, dir string, count int) (names []string) {
	n.Must(os.Mkdir(filepath.Join(n.Origin, dir), 0o755))
	for i := range count {
		names = append(names, fmt.Sprint(dir, "/", dir, i))
		n.Must(unix.Mknod(filepath.Join(n.Origin, names[i]), unix.S_IFREG|0o644, 0))
	}
	return names
}

func TestALongWalkMakesTheMountForgetOnlyWhatNothingUses(t *testing.T) {
	node.RunFor(t, 5*time.Minute, func(n *node.Node) {
		const moreThanAMountKeeps = 300_000
		n.StopOrigin()
		n.Must(unix.Mount("origin", n.Origin, "tmpfs", 0, "nr_inodes=0"))
		idle, opened, covered := putInMemory(n, "idle", 100), putInMemory(n, "opened", 100), putInMemory(n, "covered", 100)
		putInMemory(n, "work", 0)
		putInMemory(n, "many", moreThanAMountKeeps)
		cover := filepath.Join(n.Root, "cover")
		n.Must(os.WriteFile(cover, []byte("cover"), 0o644))
		n.Mount("--read-only", "--ttl=forever")

		n.Must(os.Chdir(n.Path("work")))
		var files []*os.File
		for i := range idle {
			n.Stat(n.Path(idle[i]))
			files = append(files, n.Open(n.Path(opened[i]), os.O_RDONLY))
			n.Must(unix.Mount(cover, n.Path(covered[i]), "", unix.MS_BIND, ""))
		}
		for _, name := range idle {
			n.Must(os.Truncate(filepath.Join(n.Origin, name), 1))
		}
		n.Exec("du", "-s", n.Path("many"))
		n.Eventually("an idle file is looked up on the origin again", func() bool {
			return slices.ContainsFunc(idle, func(name string) bool { return n.Stat(n.Path(name)).Size == 1 })
		})

		if dir, err := unix.Getwd(); dir != n.Path("work") {
			t.Errorf("the working directory is %q: %v", dir, err)
		}
		for i, file := range files {
			if path, err := os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd())); path != n.Path(opened[i]) {
				t.Errorf("an open file's path is %q: %v", path, err)
			}
			n.CheckHolds(n.Path(covered[i]), "cover")
		}
		if listed := len(n.List(n.Path("many"))); listed != moreThanAMountKeeps {
			t.Errorf("%d files are listed", listed)
		}
	})
}
