package faults

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/test/load"
	"stagefs/test/node"
)

// shortTTL lets a mount serve what is cached during an outage, and has run out whenever a test looks.
const shortTTL = "--ttl=1ms"

func TestWhatIsCachedIsServedDuringAnOutage(t *testing.T) {
	kinds := slices.Clone(outages)
	for _, errno := range []unix.Errno{unix.ETIMEDOUT, unix.ESHUTDOWN, unix.EHOSTUNREACH} {
		kinds = append(kinds, outage{unix.ErrnoName(errno), node.Net{"errno": int(errno)}})
	}
	inEachOutage(t, kinds, func(_ *testing.T, n *node.Node, away node.Net) {
		n.Put("a/b/large", 5*node.MiB)
		n.Put("a/b/empty", 0)
		names := append(n.Dataset("a/b/small", 30, 100), "a/b/large", "a/b/empty")
		n.Must(os.Symlink("large", n.BackingPath("a/b/link")))
		n.Mount(shortTTL)
		const survey = "ls -R .; stat -c '%n %s %Y' a/b/*; cmp a/b/link a/b/large"
		before := n.Sh(n.Mnt, survey)
		n.Warm(names...)

		n.Network(away)
		n.Must(begin(n, func() error { return n.Verify(names...) }).wait()) // One wait for each file would take too long.
		expectBytes(n, survey, []byte(n.Sh(n.Mnt, survey)), []byte(before))
		awaitOrigin(n, control.OriginDown)
	})
}

func TestByDefaultOnlyOpenFilesAreServedDuringAnOutage(t *testing.T) {
	inEachOutage(t, outages, func(_ *testing.T, n *node.Node, away node.Net) {
		held := n.Put("held", 2*node.MiB)
		n.Put("state", 100)
		n.Mount().Warm("held", "state")
		n.CheckLists(n.Mnt, "held", "state")
		reader := n.Open(n.Path("held"), os.O_RDONLY)

		n.Network(away)
		n.Put("state", 200)
		n.Put("new", 1)
		var listed []os.DirEntry
		var info os.FileInfo
		calls := []*call{
			begin(n, func() error { return n.Verify("state") }),
			begin(n, func() (err error) { info, err = os.Stat(n.Path("state")); return err }),
			begin(n, func() (err error) { listed, err = os.ReadDir(n.Mnt); return err }),
		}
		awaitOrigin(n, control.OriginDown)
		expectContent(n, reader, held)
		endOutage(n)
		for _, c := range calls {
			n.Must(c.wait())
		}
		expect(n, info.Size() == 200 && len(listed) == 3, "stat gave %d bytes, and the listing %v", info.Size(), listed)
	})
}

func TestOtherCallsWaitForTheOriginToComeBack(t *testing.T) {
	inEachOutage(t, writersOutages, func(_ *testing.T, n *node.Node, away node.Net) {
		begun := n.Put("begun", 64*node.MiB)
		for _, name := range []string{"cold/file", "unlisted/file", "remove/file", "rename/file", "create/file"} {
			n.Put(name, 100)
		}
		n.Mount()
		reader, log := n.Open(n.Path("begun"), os.O_RDONLY), n.Open(n.Path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
		expectContent(n, reader, begun[:100])
		n.Write(log, "before\n")

		n.Network(away)
		var end []byte
		var listed []os.DirEntry
		calls := []*call{
			begin(n, func() (err error) { _, err = log.WriteString("during\n"); return err }),
			begin(n, func() (err error) { end, err = readAt(reader, 63*node.MiB, node.MiB); return err }),
			begin(n, func() (err error) { listed, err = os.ReadDir(n.Path("unlisted")); return err }),
			begin(n, func() error { return n.Verify("cold/file") }),
			begin(n, func() error { return os.Remove(n.Path("remove/file")) }),
			begin(n, func() error { return os.Rename(n.Path("rename/file"), n.Path("rename/moved")) }),
			begin(n, func() error { return os.WriteFile(n.Path("create/model.pt"), []byte("saved"), 0o644) }),
		}
		awaitOrigin(n, control.OriginDown)
		for i, c := range calls {
			if c.ended() {
				n.T().Fatalf("call %d ended without the origin: %v", i, c.err)
			}
		}
		endOutage(n)
		for _, c := range calls {
			n.Must(c.wait())
		}
		expectBytes(n, "the end of the file", end, begun[63*node.MiB:])
		expect(n, len(listed) == 1, "listed %v", listed)
		expectBytes(n, "the origin", []byte(n.Sh(n.Backing, "cat log create/model.pt; ls -A remove rename")),
			[]byte("before\nduring\nsavedremove:\n\nrename:\nmoved\n"))
	})
}

func TestAfterTheTimeoutCallsGetEIOAndNeverENOENTOrEOF(t *testing.T) {
	inEachOutage(t, outages, func(_ *testing.T, n *node.Node, away node.Net) {
		begun := n.Put("begun", 64*node.MiB)
		n.Put("cold", 100)
		n.Put("unlisted/file", 100)
		n.Mount("--timeout=1s")
		reader := n.Open(n.Path("begun"), os.O_RDONLY)
		expectContent(n, reader, begun[:100])

		n.Network(away)
		n.Fails("a cold file", n.Verify("cold"), unix.EIO)
		_, err := readAt(reader, 63*node.MiB, 100)
		n.Fails("a cold chunk", err, unix.EIO)
		_, err = os.ReadDir(n.Path("unlisted"))
		n.Fails("a listing", err, unix.EIO)
		n.Fails("mkdir", os.Mkdir(n.Path("made"), 0o755), unix.EIO)

		endOutage(n)
		n.Check("cold", "unlisted/file")
		end, err := readAt(reader, 63*node.MiB, node.MiB)
		n.Must(err)
		expectBytes(n, "the end of the file", end, begun[63*node.MiB:])
	})
}

func TestASaveThatTimedOutKeepsTheOldCheckpoint(t *testing.T) {
	inEachOutage(t, writersOutages, func(_ *testing.T, n *node.Node, away node.Net) {
		old := n.Put("model.pt", 100)
		n.Mount("--timeout=1s")
		file := n.Open(n.Path("model.pt"), os.O_WRONLY|os.O_TRUNC)
		n.Write(file, "first")
		n.Network(away)
		_, err := file.WriteString("second")
		n.Fails("a write", err, unix.EIO)
		endOutage(n)
		_ = file.Close() // The write has reported the failure already.
		n.Eventually("the temporary file is removed", func() bool { return len(n.List(n.Backing)) == 1 })
		n.CheckHolds(n.BackingPath("model.pt"), string(old))
	})
}

func TestAnOutageShowsInStatusAndLogsItsStartItsFirstStaleAnswerAndItsEnd(t *testing.T) {
	inEachOutage(t, outages, func(_ *testing.T, n *node.Node, away node.Net) {
		names := n.Dataset("train", 20, 100)
		n.Mount(shortTTL)
		n.Warm(names...)
		before := len(n.Log())

		n.Network(away)
		n.Check(names...)
		awaitOrigin(n, control.OriginDown)
		expect(n, n.MountStatus().OriginError != "", "status gives no cause")
		text := n.Stagefs("status").Stdout
		expect(n, strings.Contains(strings.ToLower(text), "down"), "status does not show the outage:\n%s", text)
		endOutage(n)
		n.Check(names...)

		n.Eventually("the end is logged", func() bool { return strings.Contains(n.Log(), "is back") })
		lines := slices.Collect(strings.Lines(n.Log()[before:]))
		expect(n, slices.EqualFunc(lines, []string{"is unreachable", "serving stale data", "is back"}, strings.Contains), "the log has %q", lines)
		expect(n, n.MountStatus().Outages == 1, "status counts %d outages", n.MountStatus().Outages)
	})
}

func TestWhatChangedDuringAnOutageShowsAfterIt(t *testing.T) {
	inEachOutage(t, outages, func(_ *testing.T, n *node.Node, away node.Net) {
		n.Put("kept", 100)
		n.Put("removed", 100)
		n.Mount(shortTTL)
		n.CheckLists(n.Mnt, "kept", "removed")
		n.Warm("kept", "removed")
		n.Network(away)
		n.Check("kept", "removed")
		n.Put("kept", 200)
		n.Put("new", 100)
		n.Must(os.Remove(n.BackingPath("removed")))
		endOutage(n)
		n.Check("kept", "new")
		n.CheckLists(n.Mnt, "kept", "new")
	})
}

func TestOneBadFileGivesItsErrorAndIsNoOutage(t *testing.T) {
	kinds := []outage{{"EIO", node.Net{"read_errno": int(unix.EIO)}}, {"ESTALE", node.Net{"read_errno": int(unix.ESTALE)}}}
	inEachOutage(t, kinds, func(_ *testing.T, n *node.Node, bad node.Net) {
		data := n.Put("damaged", 8*node.MiB)
		n.Put("sound", 100)
		n.Mount()
		n.Network(node.Net{"read_errno": bad["read_errno"], "fail_at": 4 * node.MiB})
		file := n.Open(n.Path("damaged"), os.O_RDONLY)
		got, err := io.ReadAll(file)
		expect(n, err != nil && len(got) > 3*node.MiB, "read %d bytes, and got %v", len(got), err)
		expectBytes(n, "what came before the error", got, data[:len(got)])
		n.Check("sound")
		expect(n, n.MountStatus().Outages == 0, "one bad file counts as an outage")

		n.Network(healthy)
		fetched := n.Fetched(func() { n.Check("damaged") })
		expect(n, fetched <= 5*node.MiB, "%d bytes were fetched: what was copied before the error was lost", fetched)
	})
}

func TestAWholeJobRidesOutOutages(t *testing.T) {
	inEachOutage(t, writersOutages, func(_ *testing.T, n *node.Node, away node.Net) {
		n.Dataset("data", 8, 3*node.MiB/2)
		n.Mount("--cache-size=6M")
		for seed := range 2 {
			job := load.On(n, fmt.Sprint("-seed=", seed))
			n.Network(away)
			awaitOrigin(n, control.OriginDown)
			endOutage(n)
			job.Progress()
			job.Finish()
		}
	})
}
