package faults

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/load"
	"stagefs/test/node"
)

// acrossTakeovers gives body a function that replaces the server, then the daemon, and then both:
// what the first successors inherit, they must also pass on.
func acrossTakeovers(t *testing.T, body func(n *node.Node, replace func())) {
	t.Parallel()
	for _, signal := range []unix.Signal{unix.SIGKILL, unix.SIGTERM} {
		t.Run(unix.SignalName(signal), func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				body(n, func() {
					load.ReplaceServer(n, signal)
					load.ReplaceDaemon(n, signal)
					load.ReplaceBoth(n, signal)
				})
			})
		})
	}
}

func TestAWholeJobCarriesOnAcrossTakeovers(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		n.Dataset("data", 6, 4*node.MiB)
		n.Network(node.Net{"rtt_us": 1000})
		n.Mount("--cache-size=14M")
		job := load.On(n)
		for range 2 {
			replace()
			job.Progress()
		}
		job.Finish()
		expect(n, n.MountStatus().Takeovers == 4, "status counts %d takeovers", n.MountStatus().Takeovers)
		awaitClosed(n)
		n.Stop()
	})
}

func TestOpenFilesCarryOnWhateverTheirNamesBecome(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		contents := map[string][]byte{}
		for _, name := range []string{"kept", "renamed", "unlinked", "replaced", "dir/moved", "linked"} {
			contents[name] = n.Put(name, 3*node.MiB)
		}
		n.Mount("--cache-size=4M")
		files := map[string]*os.File{}
		for name := range contents {
			files[name] = n.Open(n.Path(name), os.O_RDONLY)
		}
		n.Sh(n.Mnt, "mv renamed other; rm unlinked; echo x > new; mv new replaced; mv dir elsewhere; ln linked link; rm linked")
		replace()
		for name, file := range files {
			expectContent(n, file, contents[name])
			info, err := file.Stat()
			n.Must(err)
			expect(n, info.Size() == 3*node.MiB, "%s has %d bytes", name, info.Size())
		}
	})
}

func TestAFileReplacedElsewhereDuringATakeoverIsNeverMixed(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		old := n.Put("shard", 32*node.MiB)
		n.Mount()
		file := n.Open(n.Path("shard"), os.O_RDONLY)
		expectContent(n, file, old[:100])
		n.Must(os.Remove(n.BackingPath("shard")))
		n.Put("shard", 32*node.MiB)
		replace()
		got, err := readAt(file, 0, len(old))
		if err != nil {
			expect(n, err != io.EOF, "the file ended after %d bytes", len(got))
			old = old[:len(got)]
		}
		expectBytes(n, "the old handle", got, old)
		n.Check("shard")
	})
}

// withPassthrough are the flags with which root gets passthrough, on a kernel that has it.
var withPassthrough = []string{"--read-only", "--ttl=forever"}

// The kernel gives EIO to an open that names another backing file than the inode's open handles.
func TestPassthroughHandlesCarryOnAndTheirFileOpensAgain(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		data := n.Put("shard", 5*node.MiB)
		n.Mount(withPassthrough...).Warm("shard")
		awaitClosed(n)
		file := n.Open(n.Path("shard"), os.O_RDONLY)
		replace()
		n.Check("shard")
		n.Stagefs("clean")
		expect(n, n.Fetched(func() { expectContent(n, file, data) }) == 0, "the open file's copy was dropped")
		n.Must(file.Close())
		n.CheckWarm("shard")
	})
}

// A new daemon frees the chunks that the index does not know, and the kernel may be reading those.
func TestAPassthroughHandleOutlivesAnIndexThatKnowsOnlyAPartOfItsFile(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		data := n.Put("shard", 5*node.MiB)
		n.Mount().Sh(n.Mnt, "head -c 1 shard")
		n.Remount(withPassthrough...).Warm("shard")
		awaitClosed(n)
		file := n.Open(n.Path("shard"), os.O_RDONLY)
		load.ReplaceDaemon(n, unix.SIGKILL)
		expectContent(n, file, data)
		load.ReplaceBoth(n, unix.SIGKILL)
		expectContent(n, file, data)
	})
}

func TestWritersAndSharedMappingsCarryOn(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		n.PutBytes("mapped", []byte("....."))
		n.Mount()
		mapped := n.Open(n.Path("mapped"), os.O_RDWR)
		mapping := n.Map(mapped, unix.PROT_READ|unix.PROT_WRITE)
		n.Must(mapped.Close())
		copy(mapping, "dirty")
		files := map[string]*os.File{}
		for _, name := range []string{"log", "plain", "unlinked", "read-only", "model.pt", "renamed.pt", "dropped.pt"} {
			files[name] = n.Open(n.Path(name), os.O_RDWR|os.O_CREATE|os.O_TRUNC|map[string]int{"log": os.O_APPEND}[name])
			n.Write(files[name], "one ")
		}
		n.Sh(n.Mnt, "rm unlinked dropped.pt; chmod 0400 read-only; mv renamed.pt best.pt")

		replace()
		n.CheckLists(n.Mnt, "best.pt", "log", "mapped", "model.pt", "plain", "read-only")
		_, err := os.Stat(n.BackingPath("model.pt"))
		n.Fails("the open save on the origin", err, unix.ENOENT)
		for _, file := range files {
			n.Write(file, "two")
			expectContent(n, file, []byte("one two"))
			n.Must(file.Close())
		}
		n.Must(unix.Msync(mapping, unix.MS_SYNC))
		n.CheckLists(n.Backing, "best.pt", "log", "mapped", "model.pt", "plain", "read-only")
		expectBytes(n, "the origin", []byte(n.Sh(n.Backing, "cat *")), []byte("one twoone twodirtyone twoone twoone two"))
	})
}

func TestASaveThatFailedBeforeATakeoverIsStillDiscarded(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		old := n.Put("model.pt", 100)
		n.Mount()
		file := n.Open(n.Path("model.pt"), os.O_WRONLY|os.O_TRUNC)
		n.Write(file, "first")
		n.Network(node.Net{"write_errno": int(unix.EDQUOT)})
		_, err := file.WriteString("lost")
		n.Fails("a write", err, unix.EDQUOT)
		n.Network(node.Net{"write_errno": 0})
		replace()
		_ = file.Close() // The write has reported the failure already.
		n.Eventually("the temporary file is removed", func() bool { return len(n.List(n.Backing)) == 1 })
		n.CheckHolds(n.Path("model.pt"), string(old))
	})
}

// A dying server closes its descriptors, and NFS reports a late error to the first close only.
func TestALateWriteErrorIsNotLostInATakeover(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		old := n.Put("model.pt", 100)
		n.Mount()
		n.Network(node.Net{"write_errno": int(unix.EDQUOT), "late": 1})
		save, plain := pauseWriter(n, "model.pt", "write", ""), pauseWriter(n, "result", "write", "")
		replace()
		expect(n, save() != "", "closing the save reported no error")
		expect(n, plain() != "", "closing a plain file reported no error")
		n.CheckHolds(n.BackingPath("model.pt"), string(old))
	})
}

func TestADirectoryStreamAndAWorkingDirectoryCarryOn(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		n.Dataset("a/b", 1000, 0)
		n.Mount()
		n.Must(os.Chdir(n.Path("a/b")))
		dir := n.Open(".", os.O_RDONLY)
		names, err := dir.Readdirnames(100)
		n.Must(err)
		n.Sh(n.Mnt, "mv a moved")
		want := n.List(n.BackingPath("moved/b"))
		for _, name := range names { // As `rm -r` does.
			n.Must(os.Remove(name))
		}
		replace()
		rest, err := dir.Readdirnames(-1)
		n.Must(err)
		names = slices.Sorted(slices.Values(append(names, rest...)))
		expect(n, slices.Equal(names, want), "listed %d names of %d", len(names), len(want))
		n.Must(os.WriteFile("../made", nil, 0o644))
		n.CheckLists(n.BackingPath("moved"), "b", "made")
	})
}

func TestLocksAreHeldThroughATakeoverAndFreedAfterIt(t *testing.T) {
	t.Parallel()
	kinds := map[string]func(file *os.File, wait bool) error{
		"flock": func(file *os.File, wait bool) error {
			return unix.Flock(int(file.Fd()), unix.LOCK_EX|map[bool]int{false: unix.LOCK_NB}[wait])
		},
		"fcntl": func(file *os.File, wait bool) error {
			command := map[bool]int{false: unix.F_OFD_SETLK, true: unix.F_OFD_SETLKW}[wait]
			return unix.FcntlFlock(file.Fd(), command, &unix.Flock_t{Type: unix.F_WRLCK, Start: 10, Len: 10})
		},
	}
	for kind, lock := range kinds {
		t.Run(kind, func(t *testing.T) {
			acrossTakeovers(t, func(n *node.Node, replace func()) {
				n.Mount()
				open := func(dir string) *os.File { return n.Open(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE) }
				holder, waiter, elsewhere := open(n.Mnt), open(n.Mnt), open(n.Backing)
				n.Must(lock(holder, false))
				waiting := begin(n, func() (err error) {
					for err = unix.EINTR; err == unix.EINTR; {
						err = lock(waiter, true)
					}
					return err
				})
				replace()
				n.Fails("a lock on another node", lock(elsewhere, false), unix.EAGAIN)
				if waiting.ended() {
					n.T().Fatalf("the waiter did not wait: %v", waiting.err)
				}
				n.Must(lock(holder, false))
				n.Must(holder.Close())
				n.Must(waiting.wait())
				n.Must(waiter.Close())
				n.Eventually("another node gets the lock", func() bool { return lock(elsewhere, false) == nil })
			})
		})
	}
}

func TestAMountWithoutOpenCallsCarriesOn(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		n.Dataset("data", 20, 3*node.MiB/2)
		n.Mount("--read-only", "--ttl=forever", "--cache-size=10M")
		job := load.On(n, load.Readers)
		replace()
		job.Progress()
		job.Finish()
	})
}

func TestCachedAndPinnedFilesOutliveATakeover(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		names := mixedFiles(n, "pinned")
		n.Mount()
		n.Stagefs("prefetch", "--pin", n.Path("pinned"))
		pinned := n.StatusOf(n.Path("pinned")).Path.PinnedBytes
		replace()
		n.Eventually(fmt.Sprint(pinned, " bytes are pinned"), func() bool { return n.StatusOf(n.Path("pinned")).Path.PinnedBytes == pinned })
		n.Stagefs("clean")
		n.CheckWarm(names...)
	})
}
