package reads

import (
	"bytes"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// Root's mount would give both of these files passthrough, which cannot follow a change.

func TestAReadOnlySQLiteConnectionOutlivesACommitElsewhere(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("sqlite3")
		n.Sh(n.Backing, `sqlite3 study 'create table trials as select zeroblob(6000000)'`)
		n.Touched()
		n.Mount().Read(n.Path("study"))
		waitForQuiet(n)
		const count = "select count(*) from trials"
		commit := ".system sqlite3 " + n.Origin + "/study 'insert into trials values (1)'"
		if got := n.Exec("sqlite3", "-readonly", n.Path("study"), count, commit, count, commit, count).Stdout; got != "1\n2\n3\n" {
			t.Errorf("the connection counted %q", got)
		}
	})
}

func TestAFileThatWasLockedBeforeFollowsAChangeAtItsNextLock(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("table", 6*MiB)
		first := n.Open(n.Mount().Path("table"), os.O_RDONLY)
		n.Must(unix.Flock(int(first.Fd()), unix.LOCK_SH))
		n.Must(first.Close())
		n.Warm("table")
		waitForQuiet(n)

		reader := n.Open(n.Path("table"), os.O_RDONLY)
		_, err := reader.ReadAt(make([]byte, 10), 0)
		n.Must(err)
		want := n.Put("table", 6*MiB)
		n.Must(unix.Flock(int(reader.Fd()), unix.LOCK_SH))
		if got, err := io.ReadAll(reader); !bytes.Equal(got, want) {
			t.Errorf("after the lock the reader got %d bytes that are not the new ones (%v)", len(got), err)
		}
	})
}
