package writes

import (
	"maps"
	"strconv"
	"testing"

	"stagefs/test/node"
)

// callsForEachFile runs a script that writes many new files in a new directory, and returns the origin's
// calls for each file, by kind. The division drops the few calls with which a job starts and ends.
func callsForEachFile(n *node.Node, dir, writeOne string, launcher ...string) map[string]int64 {
	n.T().Helper()
	const files = 100
	n.Sh(n.Backing, `mkdir "$1"`, dir)
	script := `cd "$1/$2"; for i in $(seq "$3"); do ` + writeOne + `; done`
	command := append(launcher, "sh", "-ec", script, "sh", n.Origin, dir, strconv.Itoa(files))
	before := n.Network(nil)
	n.Exec(command[0], command[1:]...)
	after := n.Network(nil)
	for _, total := range []string{"calls", "overlapping_calls", "write_bytes"} {
		delete(after, total)
	}
	calls := map[string]int64{}
	for kind, count := range after {
		if each := (count - before[kind]) / files; each > 0 {
			calls[kind] = each
		}
	}
	return calls
}

// A save adds a sync and a rename. The origin's client adds a lookup of its own before it creates the
// temporary file, and another before it renames that.
func TestASaveOfANewFileCostsFourCallsMoreThanADirectWrite(t *testing.T) {
	for closer, writeOne := range map[string]string{
		"opener": `printf data | dd of=$i.npz status=none`,
		"child":  `{ /bin/echo data; } > $i.npz`,
	} {
		t.Run("written by the "+closer, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				n.StartOrigin(node.Net{"attr_ms": 600_000})
				user := n.As(node.User)
				want := callsForEachFile(user, "direct", writeOne)
				got := callsForEachFile(user, "saved", writeOne, "stagefs", "run", n.Origin, "--")
				want["lookup"] += 2
				want["fsync"]++
				want["rename"]++
				if want["getattr"] > 0 { // This kernel asks for a directory's attributes after each change to it.
					want["getattr"] = got["getattr"]
				}
				if !maps.Equal(got, want) {
					t.Errorf("a save costs %v, not %v", got, want)
				}
			})
		})
	}
}
