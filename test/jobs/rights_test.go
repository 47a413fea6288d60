package jobs

import (
	"slices"
	"testing"

	"stagefs/test/node"
)

// The job's user is also in the group sys, which stands for a project's. The origin is a plain
// directory, so that the kernel judges the rights.
const project = `mkdir -m 2775 project; chown 2:sys project
	echo secret > project/table; chown 2:sys project/table; chmod 660 project/table
	echo secret > listed; chown 2:2 listed; chmod 600 listed; setfacl -m u:4242:rw listed
	echo open > shared; chown 2:2 shared; chmod 664 shared`

// asMember runs a script in the origin as a job, and returns what describe then prints on the origin.
func asMember(n *node.Node, text, describe string) string {
	n.T().Helper()
	n.Need("setpriv", "setfacl", "rsync")
	root := n.As(0)
	n.Origin = n.Backing
	root.Sh(n.Backing, project)
	member := []string{"--reuid=2", "--regid=2", "--groups=sys", "stagefs"}
	root.Exec("setpriv", slices.Concat(member, script(n, `cd "$1"; `+text, n.Origin))...)
	return root.Sh(n.Backing, describe)
}

func TestACopyInAJobIsOpenToNobodyWhoCouldNotReadItsSource(t *testing.T) {
	onNode(t, func(n *node.Node) {
		got := asMember(n, `mkdir copies; cp -a project/table listed shared copies; rsync -a project/table copies/synced`,
			`cd copies; stat -c '%n %a' *`)
		equal(n, "the copies", got, "listed 600\nshared 664\nsynced 600\ntable 600\n")
	})
}

func TestAFileThatIsEditedByRenamingKeepsItsGroupModeAndACL(t *testing.T) {
	onNode(t, func(n *node.Node) {
		got := asMember(n, `sed -i s/e/E/ project/table listed shared`,
			`cat project/table; stat -c '%n %a %G' project/table shared; getfacl -cn listed`)
		equal(n, "the files", got, "sEcret\nproject/table 660 sys\nshared 664 bin\nuser::rw-\nuser:4242:rw-\ngroup::---\nmask::rw-\nother::---\n\n")
	})
}

func TestAnOldPrivateFileThatIsMovedOverAProjectsStaysPrivate(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "echo mine > private; chmod 600 private")
		equal(n, "the file", asMember(n, `mv private project/table`, `stat -c '%a %G' project/table`), "600 bin\n")
	})
}

func TestChmodInAJobKeepsHiddenRightsOnlyWhenItAddsExecute(t *testing.T) {
	onNode(t, func(n *node.Node) {
		equal(n, "the modes", asMember(n, `chmod u+x project/table; chmod 600 listed`, `stat -c %a project/table listed`), "760\n600\n")
	})
}
