package everyday

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// standIn plays python: it reads the dataset that it is given, or writes a result.
const standIn = `#!/bin/sh -e
case $2 in
--out) echo weights >"$3/model.pt" ;;
/*) cat "$2"/train/* >/dev/null ;;
esac
echo trained
`

// recipe is the commands under one heading of the page on jobs.
func recipe(n *node.Node, heading string) string {
	found := regexp.MustCompile("(?s)### " + heading + "\n\n```sh\n(.*?)```").FindSubmatch(n.Read("../../docs/jobs.md"))
	if found == nil {
		n.T().Fatalf("docs/jobs.md has no recipe under %q", heading)
	}
	return strings.ReplaceAll(string(found[1]), "/lustre", n.Origin)
}

// followTwice runs a recipe in two jobs, of which only the first may fetch anything.
func followTwice(n *node.Node, heading string) {
	n.Settle()
	commands := recipe(n, heading)
	for _, mustFetch := range []bool{true, false} {
		fetched := n.Fetched(func() { equal(n, "the output", n.Sh(n.Root, commands), "trained\n") })
		equal(n, "whether the job fetched", fetched > 0, mustFetch)
	}
}

func putPythonOnPath(t *testing.T, n *node.Node) {
	n.Must(os.WriteFile(filepath.Join(n.UserDir("bin"), "python"), []byte(standIn), 0o755))
	t.Setenv("PATH", n.UserDir("bin")+":"+os.Getenv("PATH"))
}

func TestTheRecipeForAnEnvironmentWorks(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.PutBytes("envs/torch/bin/python", []byte(standIn))
		n.Must(os.Chmod(n.BackingPath("envs/torch/bin/python"), 0o755))
		n.Touched()
		followTwice(n, "An environment")
	})
}

func TestTheRecipeForADatasetWorks(t *testing.T) {
	onNode(t, func(n *node.Node) {
		putPythonOnPath(t, n)
		n.Dataset("datasets/train", 3, node.MiB)
		followTwice(n, "A dataset")
	})
}

func TestTheRecipeForASIFImageWorks(t *testing.T) {
	onNode(t, func(n *node.Node) {
		sandbox := n.Image()
		t.Setenv("APPTAINER_NO_MOUNT", "home") // This user's home is /bin, which would hide the image's.
		n.Must(os.WriteFile(filepath.Join(sandbox, "bin/python"), []byte(standIn), 0o755))
		n.UserDir("backing/images")
		n.Exec("apptainer", "build", n.BackingPath("images/train.sif"), sandbox)
		n.Touched()
		followTwice(n, "A SIF image")
	})
}

func TestTheRecipeForResultsWorks(t *testing.T) {
	onNode(t, func(n *node.Node) {
		putPythonOnPath(t, n)
		n.Must(unix.Mount("disk", n.Disk, "tmpfs", 0, "size=300g,mode=1777")) // Only the size is large.
		t.Setenv("STAGEFS_CACHE_SIZE", "1M")
		n.Sh(n.Root, recipe(n, "Results"))
		n.CheckHolds(n.BackingPath("me/run7/model.pt"), "weights\n")
	})
}
