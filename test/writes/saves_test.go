package writes

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

const checkpoint = "model.pt"

// withCheckpoint runs a test on a mount whose origin holds a checkpoint that says "old".
func withCheckpoint(t *testing.T, body func(t *testing.T, n *node.Node)) {
	eachTTLAndFullCache(t, func(t *testing.T, n *node.Node, ttl string) {
		n.Must(os.WriteFile(n.BackingPath(checkpoint), []byte("old"), 0o644))
		body(t, n.Mount(ttl))
	})
}

func TestASaveShowsInTheMountAtOnceAndOnTheOriginAtClose(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		other := n.Neighbour().Mount()
		replacing, fresh := create(n, checkpoint), create(n, "fresh.pt")
		n.Write(replacing, "newer")
		n.Write(fresh, "first")
		n.CheckHolds(n.Path(checkpoint), "newer")
		n.CheckHolds(n.Path("fresh.pt"), "first")
		n.CheckHolds(other.Path(checkpoint), "old")
		if got := n.Sh(n.Mnt, "ls -A; stat -c %s *"); got != "fresh.pt\nmodel.pt\n5\n5\n" {
			t.Errorf("the mount shows %q", got)
		}
		n.CheckLists(other.Mnt, checkpoint)
		inode := n.Stat(n.Path(checkpoint)).Ino
		n.Must(errors.Join(replacing.Close(), fresh.Close()))
		n.CheckHolds(other.Path(checkpoint), "newer")
		n.CheckHolds(other.Path("fresh.pt"), "first")
		if now := n.Stat(n.Path(checkpoint)).Ino; now != inode {
			t.Errorf("the inode number went from %d to %d at close", inode, now)
		}
		checkOnly(n, "fresh.pt", checkpoint)
	})
}

func TestOnlyNamesThatMatchAreSavedAtomically(t *testing.T) {
	defaults := strings.Fields("a.pt a.pth a.ckpt a.torch a.safetensors a.npz a.pkl a.rds a.RData a.parquet a.tar.gz .b.pt " +
		"a.pth.tar pytorch_model-00001-of-00002.bin a.keras a.joblib " +
		strings.Repeat("n", 252) + ".pt")
	ordinary := strings.Fields("a.log a.lock a.db a.npy a.h5 a.pt.txt a.gz a.bin a.distcp")
	node.Run(t, func(n *node.Node) {
		for i, c := range []struct{ flags, atomic []string }{
			{nil, defaults}, {[]string{"--atomic="}, nil}, {[]string{"--atomic=*.h5"}, []string{"a.h5"}},
			{[]string{"--atomic=+*.h5"}, slices.Concat(defaults, []string{"a.h5"})},
		} {
			mount := n.At(fmt.Sprint("mount", i)).Mount(c.flags...)
			for _, name := range slices.Concat(defaults, ordinary) {
				file := create(mount, name)
				n.Write(file, "data")
				if hidden := !n.Exists(n.BackingPath(name)); hidden != slices.Contains(c.atomic, name) {
					t.Errorf("with %q, is %s kept back until its close? %v", c.flags, name, hidden)
				}
				n.Must(file.Close())
				n.CheckHolds(n.BackingPath(name), "data")
				n.Must(os.Remove(mount.Path(name)))
			}
		}
	})
}

func TestAChildOrADuplicateDoesNotPublishASaveEarly(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		file := create(n, checkpoint)
		n.Write(file, "first ")
		duplicate, err := unix.Dup(int(file.Fd()))
		n.Must(err)
		n.Must(unix.Close(duplicate))
		child := n.Command("printf", "second ")
		child.Stdout = file
		n.Must(child.Run())
		n.Must(file.Sync())
		n.Read(n.Path(checkpoint))
		n.CheckHolds(n.BackingPath(checkpoint), "old")
		n.Write(file, "third")
		n.Must(file.Close())
		n.CheckHolds(n.BackingPath(checkpoint), "first second third")
	})
}

func TestShellRedirectsAreSaved(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		for script, want := range map[string]string{
			"echo builtin > $1":                             "builtin\n",
			"/bin/echo program > $1":                        "program\n",
			"(/bin/echo a; /bin/echo b) > $1":               "a\nb\n",
			"{ echo a; /bin/echo b; echo c; } > $1":         "a\nb\nc\n",
			"exec 3> $1; echo d >&3; echo e >&3":            "d\ne\n",
			"echo piped | gzip | gunzip > $1":               "piped\n",
			"echo one > $1; echo two >> $1":                 "one\ntwo\n",
			"echo lost > $1; echo kept > $1":                "kept\n",
			"echo moved > x.pt; mv x.pt $1":                 "moved\n",
			"/bin/echo link > y.pt; ln -f y.pt $1; rm y.pt": "link\n",
			": > $1": "",
		} {
			n.Sh(n.Mnt, script, checkpoint)
			n.CheckHolds(n.Path(checkpoint), want)
			n.CheckHolds(n.BackingPath(checkpoint), want)
		}
		checkOnly(n, checkpoint)
	})
}

func TestARedirectIsOnTheOriginWhenTheShellGoesOn(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("bash")
		n.Mount().Network(node.Net{"rtt_us": 2000})
		const script = `for command in '{ /bin/echo $i; }' '/bin/echo $i' '(/bin/echo $i)' '{ echo $i | cat; }' '{ /bin/echo $i & wait; }'; do
			i=$((i + 1)); eval "$command > $0/$i.pkl"; read line < "$1/$i.pkl"; printf %s "$line"; rm "$1/$i.pkl"
		done; : > "$0/empty.pkl"; test -e "$1/empty.pkl"; rm "$1/empty.pkl"`
		for _, shell := range []string{"sh", "bash"} {
			if got := n.Exec(shell, "-ec", script, n.Mnt, n.Backing).Stdout; got != "12345" {
				t.Errorf("after %s's redirects, another node read %q", shell, got)
			}
		}
	})
}

func TestARedirectWaitsForAChildThatStillHasIt(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		const script = `mkfifo "$1/go"; { { read _ < "$1/go"; echo late; } & } > model.pt; cat "$2"; echo > "$1/go"; wait; cat "$2"`
		if got := n.Sh(n.Mnt, script, n.UserDir("pipes"), n.BackingPath(checkpoint)); got != "oldlate\n" {
			t.Errorf("before and after the child's end, the origin held %q", got)
		}
	})
}

func TestFsyncPublishesAFileThatHasNoOlderVersion(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		n.Must(os.WriteFile(n.BackingPath("empty.pkl"), nil, 0o644))
		for _, name := range []string{"new.pkl", "empty.pkl"} {
			file := create(n, name)
			n.Write(file, "synced")
			n.Must(file.Sync())
			n.CheckHolds(n.BackingPath(name), "synced")
			n.Write(file, " and more")
			n.CheckHolds(n.BackingPath(name), "synced and more")
			n.Must(file.Close())
		}
		checkOnly(n, "empty.pkl", checkpoint, "new.pkl")
	})
}

func TestSavesAreWrittenInPlaceOnAnOriginThatCannotRename(t *testing.T) {
	for _, errno := range []unix.Errno{unix.ENOSYS, unix.EPERM, unix.EXDEV, unix.EOPNOTSUPP, unix.EEXIST} {
		t.Run(unix.ErrnoName(errno), func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				n.PutBytes(checkpoint, node.Random(4*MiB))
				n.Network(node.Net{"rename_errno": int(errno)})
				for _, name := range []string{checkpoint, "new.pt"} {
					n.Mount()
					for _, data := range [][]byte{node.Random(3*MiB + 1), []byte("second")} {
						n.Must(os.WriteFile(n.Path(name), data, 0o644))
						n.CheckHolds(n.BackingPath(name), string(data))
						n.CheckHolds(n.Path(name), string(data))
					}
					n.Unmount()
				}
				n.CheckLists(n.Backing, checkpoint, "new.pt")
			})
		})
	}
}

func TestASaverMaySeekReadBackTruncateAndMap(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		file := create(n, checkpoint)
		n.Write(file, "....body and too much")
		_, err := file.WriteAt([]byte("head"), 0)
		n.Must(err)
		n.Must(file.Truncate(12))
		n.DropPages(file)
		if got, err := io.ReadAll(io.NewSectionReader(file, 0, 100)); string(got) != "headbody and" {
			t.Errorf("read back %q, %v", got, err)
		}
		shared := n.Map(file, unix.PROT_READ|unix.PROT_WRITE)
		copy(shared[8:], "tail")
		n.Must(unix.Munmap(shared))
		n.CheckHolds(n.BackingPath(checkpoint), "old")
		n.Must(file.Close())
		n.CheckHolds(n.BackingPath(checkpoint), "headbodytail")
	})
}

func TestAMappingThatOutlivesItsDescriptorIsStillSaved(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		file := create(n, checkpoint)
		n.Must(file.Truncate(4))
		shared := n.Map(file, unix.PROT_READ|unix.PROT_WRITE)
		n.Must(file.Close())
		copy(shared, "late")
		n.Must(unix.Munmap(shared))
		waitUntilHolds(n, n.BackingPath(checkpoint), "late")
		checkOnly(n, checkpoint)
	})
}

func TestASaveFollowsARenameWhileItIsOpen(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		n.Must(os.Mkdir(n.Path("d"), 0o755))
		file := create(n, "d/next.pt")
		n.Write(file, "new")
		n.Fails("removing its directory", unix.Rmdir(n.Path("d")), unix.ENOTEMPTY)
		n.Must(os.Rename(n.Path("d"), n.Path("e")))
		n.CheckHolds(n.Path("e/next.pt"), "new")
		n.Must(os.Rename(n.Path("e/next.pt"), n.Path(checkpoint)))
		n.Write(file, "er")
		n.CheckHolds(n.Path(checkpoint), "newer")
		if n.Exists(n.Path("e/next.pt")) {
			t.Error("the old name is still there")
		}
		n.Must(unix.Rmdir(n.Path("e")))
		n.Must(file.Close())
		n.CheckHolds(n.BackingPath(checkpoint), "newer")
		checkOnly(n, checkpoint)
	})
}

func TestASaveThatIsLinkedOrRenamedWhileOpenIsPublishedAtOnce(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		for name, giveName := range map[string]func(from, to string) error{"linked": os.Link, "renamed": os.Rename, "renamed.pt": os.Rename} {
			file := create(n, checkpoint)
			n.Write(file, "half")
			n.Must(giveName(n.Path(checkpoint), n.Path(name)))
			n.CheckHolds(n.BackingPath(name), "half")
			n.Write(file, " and half")
			n.CheckHolds(n.BackingPath(name), "half and half")
			n.Must(file.Close())
			n.Must(os.Remove(n.Path(name)))
		}
	})
}

func TestASaveIsPublishedInADirectoryThatWasRenamed(t *testing.T) {
	eachTTL(t, func(_ *testing.T, n *node.Node, ttl string) {
		n.Must(os.Mkdir(n.Mount(ttl).Path("incomplete"), 0o755))
		file := create(n, "incomplete/"+checkpoint)
		n.Write(file, "new")
		n.Must(os.Rename(n.Path("incomplete"), n.Path("done")))
		n.Must(file.Close())
		n.CheckHolds(n.BackingPath("done/"+checkpoint), "new")
	})
}

func TestASaveThatIsUnlinkedOrReplacedWhileOpenIsNotPublished(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		unlinked, replaced := create(n, checkpoint), create(n, "best.pt")
		n.Write(unlinked, "one")
		n.Write(replaced, "one")
		n.Sh(n.Mnt, "rm model.pt; printf winner > x; mv x best.pt")
		for _, file := range []*os.File{unlinked, replaced} {
			n.Write(file, "two")
			n.DropPages(file)
			if got, err := io.ReadAll(io.NewSectionReader(file, 0, 100)); string(got) != "onetwo" {
				t.Errorf("read back %q, %v", got, err)
			}
			n.Must(file.Close())
		}
		checkOnly(n, "best.pt")
		n.CheckHolds(n.BackingPath("best.pt"), "winner")
	})
}

func TestASaveKeepsTheOldFilesModeAndGroup(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		n.NeedRoot("a second group")
		n.Sh(n.Mnt, "chgrp 1 model.pt; chmod 660 model.pt")
		n.Must(unix.Setxattr(n.BackingPath(checkpoint), "user.note", []byte("kept"), 0))
		n.Must(os.WriteFile(n.Path(checkpoint), []byte("new"), 0o600))
		if got := n.Sh(n.Backing, "stat -c '%a %g %s' model.pt"); got != "660 1 3\n" {
			t.Errorf("the mode, group and size are %s", got)
		}
		_, err := unix.Getxattr(n.BackingPath(checkpoint), "user.note", nil)
		n.Must(err)
	})
}

func TestASaveKeepsTheOldFilesACLAndInheritsNoneFromItsDirectory(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("setfacl", "getfacl")
		n.Sh(n.Backing, "echo old | tee plain.pt > shared.pt; chmod 640 *.pt; setfacl -m g:0:r shared.pt; setfacl -d -m u:0:r .")
		before := n.Sh(n.Backing, "getfacl *.pt")
		n.Mount()
		for _, name := range []string{"plain.pt", "shared.pt"} {
			n.Must(os.WriteFile(n.Path(name), []byte("new"), 0o600))
		}
		if after := n.Sh(n.Backing, "getfacl *.pt"); after != before {
			t.Errorf("the ACLs went from\n%sto\n%s", before, after)
		}
	})
}

func TestASaveThroughASymbolicLinkReplacesItsTarget(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		n.Must(os.Symlink(checkpoint, n.Path("latest.pt")))
		n.Must(os.WriteFile(n.Path("latest.pt"), []byte("new"), 0o644))
		n.CheckHolds(n.BackingPath(checkpoint), "new")
		if target, err := os.Readlink(n.BackingPath("latest.pt")); target != checkpoint {
			t.Errorf("the link leads to %q, %v", target, err)
		}
	})
}

func TestWhatCannotBeReplacedIsWrittenInPlaceAndLogged(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		user := n.As(node.User)
		user.Sh(n.Backing, "mkdir closed; echo old | tee linked.pt protected.pt > closed/inside.pt; ln linked.pt twin; chmod 555 closed; chmod 444 protected.pt")
		user.Mount().Sh(n.Mnt, "printf new | tee linked.pt > closed/inside.pt; ! tee protected.pt </dev/null")
		n.CheckHolds(n.BackingPath("twin"), "new")
		n.CheckHolds(n.BackingPath("closed/inside.pt"), "new")
		n.CheckHolds(n.BackingPath("protected.pt"), "old\n")
		n.Eventually("the log names both", func() bool {
			return strings.Contains(n.Log(), "linked.pt") && strings.Contains(n.Log(), "inside.pt")
		})
	})
}

func TestASaveByAnOutsiderLeavesTheFileToItsGroup(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		user := n.As(node.User)
		n.Sh(n.Backing, "echo old > model.pt; chown 1:1 model.pt; chmod 666 model.pt")
		n.Must(os.Chmod(n.Backing, 0o777))
		user.Mount().Sh(n.Mnt, "printf new | tee model.pt")
		if got := n.Sh(n.Backing, "stat -c '%a %g' model.pt; cat model.pt"); got != "666 1\nnew" {
			t.Errorf("the mode, group and bytes are %q", got)
		}
	})
}

func TestASaveStaysAtomicIfOnlyAGroupWithoutRightsOfItsOwnCannotBeKept(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		user := n.As(node.User)
		user.Origin = n.Backing // There the kernel decides who may give a file away.
		n.Sh(n.Backing, "printf old | tee public.pt > project.pt; chown $1:1 *.pt; chmod 644 public.pt; chmod 640 project.pt", fmt.Sprint(node.User))
		got := user.Mount().Sh(n.Mnt, `exec 3> public.pt 4> project.pt; printf new >&3; printf new >&4; cat "$1/public.pt" "$1/project.pt"`, n.Backing)
		if got != "oldnew" {
			t.Errorf("during the saves, the origin held %q", got)
		}
		if group := n.Stat(n.BackingPath("project.pt")).Gid; group != 1 {
			t.Errorf("the project's file went to group %d", group)
		}
	})
}

func TestASaveLeavesAColleaguesFileToItsOwner(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		user := n.As(node.User)
		n.Sh(n.Backing, "echo old > model.pt; chown 1:$1 model.pt; chmod 660 model.pt; chmod 777 .", fmt.Sprint(node.User))
		user.Origin = n.Backing // There the kernel decides who may give a file away.
		user.Mount().Sh(n.Mnt, "printf new > model.pt")
		if got := n.Sh(n.Backing, "stat -c '%u %a' model.pt; cat model.pt; ls -A"); got != "1 660\nnewmodel.pt\n" {
			t.Errorf("the owner, mode, bytes and names are %q", got)
		}
	})
}

func TestASaveLeavesAloneAnotherUsersFileAtItsTemporaryName(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const temporary = ".stagefs-save-model.pt.tmp"
		user := n.As(node.User)
		n.Sh(n.Backing, "printf theirs > $1; chown 1:1 $1; chmod 666 $1; chmod 1777 .", temporary)
		user.Mount().Sh(n.Mnt, "printf mine > model.pt")
		n.CheckHolds(n.BackingPath(checkpoint), "mine")
		n.CheckHolds(n.BackingPath(temporary), "theirs")
	})
}

func TestOpeningWithoutTruncationWritesInPlace(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		n.Write(n.Open(n.Path(checkpoint), os.O_WRONLY|os.O_CREATE|os.O_APPEND), "er")
		n.CheckHolds(n.BackingPath(checkpoint), "older")
		n.Write(n.Open(n.Path("fresh.pt"), os.O_WRONLY|os.O_CREATE|os.O_APPEND), "begun")
		n.CheckHolds(n.BackingPath("fresh.pt"), "begun")
	})
}
