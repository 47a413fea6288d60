package writes

import (
	"errors"
	"io"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// checkChangesShow makes every kind of change through one mount, just after the other has looked.
func checkChangesShow(t *testing.T, writer, reader *node.Node) {
	const view = `ls -A . d; set -- large small d/a d/b d/m.pt d/s d/e d/e/f g/f
		stat -c '%n %F %a %h %s %Y' "$@" 2>&1 || true; cksum "$@" 2>&1 || true; getfattr -d small`
	writer.Need("getfattr")
	for _, change := range []string{
		"printf EDIT | dd of=large conv=notrunc status=none", "printf EDIT | dd of=small conv=notrunc status=none",
		"echo one > d/a", "echo two > d/a", "echo more >> d/a", "ln d/a d/b", "echo linked >> d/b", "chmod 600 d/b", "touch -d @1000 d/a",
		"truncate -s 2 d/a", "rm d/b", "mv d/a d/b", "cp small d/m.pt", "cp large d/m.pt", "mv d/m.pt d/b", "ln -s b d/s",
		"setfattr -n user.k -v one small", "setfattr -n user.k -v two small", "mkdir d/e; echo new > d/e/f", "mv d/e g", "rm -r g large",
	} {
		reader.Sh(reader.Mnt, view)
		writer.Sh(writer.Mnt, change)
		if got, want := reader.Sh(reader.Mnt, view), reader.Sh(reader.Backing, view); got != want {
			t.Fatalf("after %q the other mount shows\n%sand the origin\n%s", change, got, want)
		}
	}
}

func putSamples(n *node.Node) {
	n.Put("large", 4*MiB)
	n.Put("small", 100)
	n.Put("d/other", 100)
}

func TestMountsOfOneDaemonSeeEachOthersChangesAtOnceWhateverTheTTL(t *testing.T) {
	node.RunRoomyAndFull(t, func(t *testing.T, n *node.Node) {
		putSamples(n)
		checkChangesShow(t, n.Mount("--ttl=1h"), n.At("second").Mount("--ttl=1h"))
	})
}

func TestAStaticMountSeesChangesMadeThroughItsDaemon(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		putSamples(n)
		checkChangesShow(t, n.Mount(), n.At("static").Mount("--read-only", "--ttl=forever"))
	})
}

func TestByDefaultAnotherNodeSeesChangesAtOnce(t *testing.T) {
	node.RunRoomyAndFull(t, func(t *testing.T, n *node.Node) {
		putSamples(n)
		checkChangesShow(t, n.Mount(), n.Neighbour().Mount())
	})
}

func TestAMountOfASubdirectorySeesChangesMadeThroughItsParents(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.PutBytes("d/a", []byte("old"))
		inner := n.At("inner")
		inner.Origin += "/d"
		n.Mount("--ttl=1h")
		inner.Mount("--ttl=1h").Sh(inner.Mnt, "cat a; ls; ! test -e b")
		n.Sh(n.Mnt, "printf new | tee d/a > d/b")
		if got := n.Sh(inner.Mnt, "cat a b; ls; printf inner > a"); got != "newnewa\nb\n" {
			t.Errorf("the inner mount shows %q", got)
		}
		n.CheckHolds(n.Path("d/a"), "inner")
	})
}

func TestCreatingANameThatWasMadeElsewhereOpensThatFile(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Mount("--ttl=1h").Sh(n.Mnt, "ls; for name in log lock m.pt d; do ! test -e $name; done")
		n.Sh(n.Backing, "printf theirs | tee log lock > m.pt; mkdir d")
		_, err := os.OpenFile(n.Path("lock"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		n.Fails("O_EXCL", err, unix.EEXIST)
		n.Sh(n.Mnt, "printf +mine | tee -a log m.pt; mkdir -p d; touch d/x")
		n.Unmount()
		n.CheckHolds(n.BackingPath("log"), "theirs+mine")
		n.CheckHolds(n.BackingPath("m.pt"), "theirs+mine")
	})
}

func TestWhatTheOriginAnsweredOverridesTheTTL(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Sh(n.Backing, "touch lock moved; mkdir d")
		n.Mount("--ttl=1h").Sh(n.Mnt, "stat lock moved d")
		n.Sh(n.Backing, "rm -r lock moved d")
		n.Fails("unlink", unix.Unlink(n.Path("lock")), unix.ENOENT)
		n.Fails("rmdir", unix.Rmdir(n.Path("d")), unix.ENOENT)
		n.Fails("rename", unix.Rename(n.Path("moved"), n.Path("there")), unix.ENOENT)
		n.Sh(n.Mnt, "mkdir lock moved d")
	})
}

func TestAnExclusiveLockForgetsEveryNotFound(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("d/other", 1)
		other := n.Neighbour().Mount("--ttl=1h")
		here, there := create(n.Mount("--ttl=1h"), "build.lock"), create(other, "build.lock")
		n.Sh(other.Mnt, "ls . d; ! test -e built; ! test -e d/built")
		n.Must(flock(here, unix.LOCK_EX))
		n.Sh(n.Mnt, "printf done | tee built > d/built")
		n.Must(flock(here, unix.LOCK_UN))
		n.Must(flock(there, unix.LOCK_EX))
		n.CheckHolds(other.Path("built"), "done")
		n.CheckHolds(other.Path("d/built"), "done")
		if got := n.Sh(other.Mnt, "ls d"); got != "built\nother\n" {
			t.Errorf("the listing is %q", got)
		}
	})
}

func TestNodesThatTakeTurnsUnderALockLoseNoUpdate(t *testing.T) {
	eachTTLAndFullCache(t, func(_ *testing.T, n *node.Node, ttl string) {
		n.PutBytes("counter", []byte("0"))
		nodes := []*node.Node{n.Mount(ttl), n.Neighbour().Mount(ttl), n.At("second").Mount(ttl)}
		n.Together(len(nodes), func(worker int) error {
			file, err := os.OpenFile(nodes[worker].Path("counter"), os.O_RDWR, 0)
			for turn := 0; turn < 15 && err == nil; turn++ {
				err = increment(file)
			}
			return errors.Join(err, file.Close())
		})
		n.CheckHolds(n.BackingPath("counter"), "45")
	})
}

func increment(file *os.File) error {
	err := error(unix.EINTR)
	for err == unix.EINTR {
		err = flock(file, unix.LOCK_EX)
	}
	if err != nil {
		return err
	}
	text, readErr := io.ReadAll(io.NewSectionReader(file, 0, 100))
	count, parseErr := strconv.Atoi(string(text))
	_, writeErr := file.WriteAt([]byte(strconv.Itoa(count+1)), 0)
	return errors.Join(readErr, parseErr, writeErr, flock(file, unix.LOCK_UN))
}

func TestALockShowsAReaderTheFileAsItIsNow(t *testing.T) {
	node.RunRoomyAndFull(t, func(t *testing.T, n *node.Node) {
		sizes := map[string]int{"small": 100, "large": 4 * MiB}
		for name, size := range sizes {
			n.Put(name, size)
		}
		n.Mount("--ttl=1h")
		for name, size := range sizes {
			n.Check(name)
			reader := n.Open(n.Path(name), os.O_RDONLY)
			_, err := reader.Read(make([]byte, 10))
			n.Must(err)
			want := n.Put(name, size+1)
			err = flock(reader, unix.LOCK_SH)
			if got, readErr := io.ReadAll(io.NewSectionReader(reader, 0, 1<<30)); string(got) != string(want) {
				t.Errorf("%s: after the lock (%v) the reader got %d bytes that are not the new ones (%v)", name, err, len(got), readErr)
			}
			n.Check(name)
		}
	})
}
