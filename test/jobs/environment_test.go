package jobs

import (
	"os"
	"testing"

	"stagefs/test/node"
)

// makeEnvironment gives the origin an environment whose python is a shell, and returns that program.
func makeEnvironment(n *node.Node, marker string) (python string) {
	n.HideMachinesNetworkMounts()
	n.Dataset("env/lib/package", 40, 100)
	n.PutBytes("env/"+marker, nil)
	n.PutBytes("env/bin/python", n.Read("/bin/dash"))
	n.PutBytes("env/results/score", []byte("old\n"))
	n.Must(os.Chmod(n.BackingPath("env/bin/python"), 0o755))
	n.As(0).Exec("chown", "-R", "bin:bin", n.Backing)
	n.Settle()
	return n.Origin + "/env/bin/python"
}

func TestAutoTrustsThePackagesOfTheCommandsEnvironmentUnlessATTLIsSet(t *testing.T) {
	for _, marker := range []string{"pyvenv.cfg", "conda-meta/history"} {
		t.Run(marker, func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				python := makeEnvironment(n, marker)
				const imports = `for worker in 1 2 3 4 5; do cat "$0"/env/lib/package/* >/dev/null; done`
				opens := func(words ...string) int64 {
					return n.Cost("open", func() { n.Stagefs(append(append([]string{"run", "--auto"}, words...), "-c", imports, n.Origin)...) })
				}
				if got := opens("--", python); got > 100 {
					t.Errorf("five workers opened 40 files %d times on the origin", got)
				}
				if got := opens("--", "env", "A=1", python); got > 100 {
					t.Errorf("started through env, they opened them %d times", got)
				}
				script := n.UserDir("bin") + "/train"
				n.Must(os.WriteFile(script, []byte("#! "+python+" -e\nexec sh \"$@\"\n"), 0o755))
				if got := opens("--", script); got > 100 {
					t.Errorf("started through a script, they opened them %d times", got)
				}
				if got := opens("--ttl=0", "--", python); got < 200 {
					t.Errorf("with --ttl=0 they were opened only %d times", got)
				}
			})
		})
	}
}

func TestATrustedEnvironmentStaysWritableAndWhatLiesBesideItsPackagesStaysFresh(t *testing.T) {
	onNode(t, func(n *node.Node) {
		python := makeEnvironment(n, "pyvenv.cfg")
		const work = `cd "$0"; cat env/results/score; test ! -e env/results/done; test ! -e env/lib/new; ls env/lib
			echo ready; read _
			cat env/results/score env/results/done
			mkdir build; echo built >build/model.pt; ln build/model.pt link; mv build env/lib/new; cat env/lib/new/model.pt
			echo saved >env/lib/new/model.pt; cat env/lib/new/model.pt; ls env/lib; rm -r env`
		j := n.StartJob("run", "--auto", "--quiet", "--", python, "-ec", work, n.Origin).Await("ready")
		n.PutBytes("env/results/score", []byte("newer\n"))
		n.PutBytes("env/results/done", []byte("done\n"))
		mentions(n, j.Send("\n").Finish(), "old\npackage\nready\nnewer\ndone\nbuilt\nsaved\nnew\npackage\n")
		n.CheckLists(n.Backing, "link")
	})
}
