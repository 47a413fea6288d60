package jobs

import (
	"strings"
	"testing"

	"stagefs/test/node"
)

// failureOf runs a Python statement in the origin of a job, and returns the name of its errno.
func failureOf(n *node.Node, statement string, origins ...string) string {
	n.T().Helper()
	n.Need("python3")
	program := "import errno, fcntl, os\ntry: " + statement + "\nexcept OSError as error: print(errno.errorcode[error.errno])"
	args := append(script(n, `cd "$1"; /usr/bin/python3 -c "$2"`, origins...), program)
	return strings.TrimSpace(n.Stagefs(args...).Stdout)
}

func TestRenamesAndLinksBetweenOriginsAndTheirNeighboursGiveEXDEV(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir a b outside; echo data > a/file")
		origins := []string{n.Origin + "/a", n.Origin + "/b"}
		for _, statement := range []string{`os.rename("a/file", "b/file")`, `os.rename("a/file", "outside/file")`, `os.link("a/file", "b/file")`} {
			equal(n, statement, failureOf(n, statement, origins...), "EXDEV")
		}
		n.Stagefs(script(n, `cd "$1"; mv a/file b`, origins...)...)
		n.CheckHolds(n.BackingPath("b/file"), "data\n")
	})
}

func TestRemovingOrRenamingAnOriginInItsJobGivesEBUSY(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir out")
		for _, statement := range []string{`os.rmdir("out")`, `os.rename("out", "done")`} {
			equal(n, statement, failureOf(n, statement, n.Origin+"/out"), "EBUSY")
		}
	})
}

func TestTheOriginsOwnIoctlsGiveENOTTY(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("file", 1)
		const lustreGetStripe = `fcntl.ioctl(os.open("file", os.O_RDONLY), 0x4008669B, bytes(8))`
		equal(n, "the error", failureOf(n, lustreGetStripe, n.Origin), "ENOTTY")
	})
}

func TestAJobCanMountWithFusermountOnlyOutsideAUserNamespace(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Need("fusermount3")
		inner := `stagefs mount "` + n.Neighbour().Origin + `" mnt && stagefs unmount mnt`
		equal(n, "it works in place", n.Try("stagefs", script(n, inner, n.Origin)...).Code == 0, false)
		n.Stagefs(script(n, inner, n.Origin, "--no-namespace")...)
	})
}

// The origin refuses to run a file that is open for writing, and the server closes its descriptor after close returns.
func TestAProgramThatWasJustCopiedRunsInTheMountAtOnceAndOnTheOriginSoonAfter(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Mount().Sh(n.Mnt, "for i in $(seq 20); do cp /bin/true program$i; ./program$i; done")
		n.Eventually("ETXTBSY passes", func() bool { return n.Try("sh", "-c", n.Origin+"/program20").Code == 0 })
	})
}
