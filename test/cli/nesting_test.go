package cli

import (
	"os"
	"testing"

	"stagefs/test/node"
)

// nest makes a local directory to be an origin, and a mount point in the node's own origin.
func nest(n *node.Node) (local, inside string) {
	n.PutBytes("sub/file", []byte("data"))
	n.Must(os.Chmod(n.Backing+"/sub", 0o777))
	local = n.UserDir("local")
	n.Must(os.WriteFile(local+"/file", []byte("local"), 0o644))
	return local, n.Origin + "/sub"
}

func TestNoMountLiesInAnOriginOfItsOwnCacheWhicheverComesFirst(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		local, inside := nest(n)
		n.Mount()
		for _, origin := range []string{local, inside} {
			expect(n, 1, args("mount", origin, inside), inside, "inside the origin "+n.Origin, "--cache-dir")
		}
		n.Unmount()

		n.Stagefs("mount", local, inside)
		expect(n, 1, args("mount", n.Origin, n.Mnt), "origin "+n.Origin+" holds", inside, "--cache-dir")
		n.Stagefs("unmount", inside)
		expectNothingLeft(n)
	})
}

func TestTheOriginOfARunningJobTakesNoMountOfItsCache(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		local, inside := nest(n)
		job := n.Command("stagefs", "run", n.Origin, "--", "sh", "-c", "touch started; cat")
		input, err := job.StdinPipe()
		n.Must(err)
		n.Must(job.Start())
		n.Eventually("the job runs", func() bool { return n.Exists(n.Root + "/started") })
		expect(n, 1, args("mount", local, inside), "inside the origin "+n.Origin)
		n.Must(input.Close())
		n.Must(job.Wait())
	})
}

func TestAMountMayLieInAnOriginWhereNoServerOfItsCacheMeetsIt(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		local, inside := nest(n)
		shows := func(how, got, want string) {
			t.Helper()
			if got != want {
				t.Errorf("%s: read %q, want %q", how, got, want)
			}
		}
		n.Mount()
		shows("in a job's namespace", n.Stagefs("run", inside, "--", "sh", "-c", `stagefs status "$0" >/dev/null && cat "$0"/file`, inside).Stdout, "data")

		n.Stagefs("mount", local, inside, "--cache-dir", n.Disk+"/second")
		shows("with another cache", n.Exec("cat", n.Path("sub/file")).Stdout, "local")
		n.Unmount()
		n.Stagefs("unmount", inside)

		n.Stagefs("mount", n.Origin, n.Origin)
		n.Stagefs("mount", local, inside)
		shows("on top of a mount in place", n.Exec("cat", inside+"/file").Stdout, "local")
	})
}
