package everyday

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

var bothScratches = []string{"--scratch=32M", "--scratch=32M:soft"}

// stagedOut is script for a job that works in $STAGEFS_OUT, which goes to results on the origin.
func stagedOut(n *node.Node, text string, words ...string) []string {
	return script(n, `cd "$STAGEFS_OUT"; `+text, append([]string{"--scratch=32M:soft", "--stage-out=" + n.Origin + "/results"}, words...)...)
}

func arrives(n *node.Node, name, want string) {
	n.T().Helper()
	n.Eventually(name+" arrives", func() bool {
		got, err := os.ReadFile(n.BackingPath("results/" + name))
		return err == nil && string(got) == want
	})
}

// describeTree prints all that is promised of each file, link and directory.
const describeTree = `find . -mindepth 1 -printf '%p %y %m %T@ %l\0' | sort -z | tr '\0' '\n'; find . -type f -perm -400 -exec sha256sum {} + | sort`

func TestATreeArrivesWithItsNamesLinksModesAndTimes(t *testing.T) {
	withEach(t, bothScratches, func(n *node.Node, scratch string) {
		const text = `mkdir -p empty/deeper a/b locked; head -c 3M /dev/urandom >a/b/large; : >a/none; ln a/b/large hard
			for name in 'a b' -rf "$(printf 'new\nline')" "$(printf '\377')" '$(x)' .hidden "$(printf %0255d 0)"; do echo "$name" >"./$name"; done
			echo x >tool; chmod 751 tool; echo x >locked/file; chmod 444 locked/file; chmod 500 locked; echo secret >closed; chmod 0 closed
			ln -s a/b relative; ln -s /no/such dangling; ln -s loop loop; touch -h -d 2001-02-03 a/none empty relative
			rm -rf "$TMPDIR"/*; ` + describeTree + `; mkfifo pipe; ln -s "$STAGEFS_OUT/tool" latest; exit 7`
		result := n.Try("stagefs", stagedOut(n, text, scratch, "--stage-out="+n.Disk+"/new/results")...)
		equal(n, "the status after "+result.Stderr, result.Code, 7)
		equal(n, "the link into the outputs", n.Sh(n.Disk+"/new/results", "readlink latest; rm latest"), n.Disk+"/new/results/tool\n")
		equal(n, "the tree", n.Sh(n.Disk+"/new/results", describeTree), result.Stdout)
		n.CheckHolds(n.Disk+"/new/results/closed", "secret\n")
		mentions(n, result.Stderr, "staged out 17 files")
		leftNothing(n)
	})
}

func TestRewritesRenamesAndRemovalsFollowForTheJobsOwnFiles(t *testing.T) {
	withEach(t, bothScratches, func(n *node.Node, scratch string) {
		n.Sh(n.Backing, "mkdir -p results/shared elsewhere; echo theirs >results/shared/theirs")
		j := start(n, stagedOut(n, `exec 3>open; echo half >&3; mkdir old shared was-directory; head -c 4M /dev/zero >old/large
			ln -s "$1/elsewhere" was-link; for name in rewritten removed taken shared/ours was-file was-directory/x last; do echo 1 >$name; done; read _
			touch -r rewritten "$TMPDIR/time"; echo 2 >rewritten; touch -r "$TMPDIR/time" rewritten
			mv old new; rm -r removed taken shared was-*; mkdir was-file was-link; echo 2 | tee was-file/x was-link/x >was-directory; read _
			echo 3 >last`, scratch)...)
		for _, name := range []string{"rewritten", "removed", "taken", "shared/ours", "was-file", "was-directory/x", "last"} {
			arrives(n, name, "1\n")
		}
		arrives(n, "old/large", strings.Repeat("\x00", 4*node.MiB))
		equal(n, "whether an open file was copied", n.Exists(n.BackingPath("results/open")), false)
		n.Sh(n.Backing, "echo by another job >results/taken")
		written := n.Cost("write_bytes", func() {
			j.resume()
			arrives(n, "rewritten", "2\n")
			n.Eventually("the old directory goes", func() bool { return !n.Exists(n.BackingPath("results/old")) })
			equal(n, "the status", j.resume().wait(), 0)
		})
		equal(n, "whether the renamed file was sent again", written > node.MiB, false)
		equal(n, "the files", n.Sh(n.Backing, `find . -type f | sort | xargs; cat results/last results/open`),
			"./results/last ./results/new/large ./results/open ./results/rewritten ./results/shared/theirs ./results/taken "+
				"./results/was-directory ./results/was-file/x ./results/was-link/x\n3\nhalf\n")
	})
}

func TestSIGTERMCopiesOpenFilesWhileTheCommandGoesOn(t *testing.T) {
	onNode(t, func(n *node.Node) {
		j := start(n, stagedOut(n, `trap '' TERM; exec 3>log; echo 1 >&3; echo ready; read _; echo 2 >&3`)...).await("ready").signal(unix.SIGTERM)
		arrives(n, "log", "1\n")
		equal(n, "the status", j.resume().wait(), 0)
		n.CheckHolds(n.BackingPath("results/log"), "1\n2\n")
	})
}

func TestRemovingTheWholeDirectoryRemovesNothingFromTheOrigin(t *testing.T) {
	onNode(t, func(n *node.Node) {
		j := start(n, stagedOut(n, `echo 1 >result; read _; rm -r "$STAGEFS_OUT"`)...)
		arrives(n, "result", "1\n")
		equal(n, "the status", j.resume().wait(), 0)
		mentions(n, j.output(), "$STAGEFS_OUT itself was removed")
		n.CheckHolds(n.BackingPath("results/result"), "1\n")
	})
}

func TestTheDestinationMayBeInACachedOriginOrOnAStagefsMount(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Stagefs(stagedOut(n, `echo 1 >model.pt; until test -e "$1/results/model.pt"; do sleep 0.1; done; echo 2 >model.pt`, n.Origin)...)
		n.CheckHolds(n.BackingPath("results/model.pt"), "2\n")
		n.Mount()
		n.Stagefs(stagedOut(n, `echo 3 >model.pt`, "--stage-out="+n.Path("results"))...)
		n.Stop()
		n.CheckHolds(n.BackingPath("results/model.pt"), "3\n")
		n.CheckLists(n.BackingPath("results"), "model.pt")
	})
}

func TestAContainerWritesOutputsAndReadsASingleFile(t *testing.T) {
	withEach(t, bothForms, func(n *node.Node, form string) {
		n.PutBytes("input", []byte("data"))
		for _, scratch := range bothScratches {
			n.Stagefs("run", n.Origin+"/input:ro", scratch, form, "--stage-out="+n.Origin+"/results", "--",
				"apptainer", "exec", "--cleanenv", "--containall", "--no-home", n.Image(),
				"/bin/sh", "-ec", `cat "$0" >"$TMPDIR/t"; mv "$TMPDIR/t" "$STAGEFS_OUT/$1"`, n.Origin+"/input", scratch)
			n.CheckHolds(n.BackingPath("results/"+scratch), "data")
		}
		leftNothing(n)
	})
}

func TestABadDestinationIsRefusedBeforeTheCommandStarts(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("file", 1)
		for flag, want := range map[string]string{
			"--stage-out=" + n.Origin + "/file/x": "not a directory",
			"--stage-out=/etc":                    "permission denied",
			"--stage-out=" + n.Cache + "/out":     "inside the cache directory",
			"--stage-out=":                        "is a variable unset",
			"--scratch=none":                      "--scratch 100G:soft",
		} {
			result := n.Try("stagefs", stagedOut(n, "echo started", flag)...)
			equal(n, "whether "+flag+" is refused", result.Code != 0 && result.Stdout == "", true)
			mentions(n, result.Stderr, want, "--stage-out")
		}
		leftNothing(n)
	})
}
