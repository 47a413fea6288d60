package reads

import (
	"testing"

	"stagefs/test/node"
)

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
