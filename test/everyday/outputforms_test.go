package everyday

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// withResults is script for a job that stages out to results on the origin.
func withResults(n *node.Node, text string, words ...string) []string {
	return script(n, text, append([]string{"--stage-out=" + n.Origin + "/results"}, words...)...)
}

// tellForm prints how the job has the results on the origin.
const tellForm = `case $STAGEFS_OUT:$(stat -fc %T "$STAGEFS_OUT") in
	"$1/results:overlayfs") echo overlay;; "$1/results":*) echo straight;; *) echo local;; esac; `

// putResults gives the destination a file from an earlier job.
func putResults(n *node.Node) { n.Sh(n.Backing, "mkdir -p results; echo old >results/old") }

// cacheOnOverlay moves the cache to a file system that the kernel does not take as an upper layer, as in a Docker container.
func cacheOnOverlay(n *node.Node) {
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", n.UserDir("lower"), n.UserDir("upper"), n.UserDir("work"))
	n.Must(unix.Mount("overlay", n.Disk, "overlay", 0, options))
}

func setVariables(n *node.Node, pairs string) (unset func()) {
	for pair := range strings.FieldsSeq(pairs) {
		name, value, _ := strings.Cut(pair, "=")
		n.Must(os.Setenv(name, value))
	}
	return func() {
		for pair := range strings.FieldsSeq(pairs) {
			name, _, _ := strings.Cut(pair, "=")
			n.Must(os.Unsetenv(name))
		}
	}
}

func TestTheDestinationIsAnOverlayWithAnyScratchForAUserAndForRoot(t *testing.T) {
	withEach(t, []string{"--scratch=none", "--scratch=8M", "--scratch=8M:soft"}, func(n *node.Node, scratch string) {
		for _, uid := range []int{node.User, 0} {
			putResults(n)
			const text = tellForm + `cd "$1/results"; id -u >>old; mv old renamed; mkdir -p sub; cp renamed sub/copy; rm -rf "${TMPDIR:-/none}"/*`
			result := n.As(uid).Stagefs(withResults(n, text, scratch, fmt.Sprint("--cache-dir=", n.Cache, uid))...)
			equal(n, "the form", result.Stdout, "overlay\n")
			n.CheckLists(n.BackingPath("results"), "renamed", "sub")
			n.CheckHolds(n.BackingPath("results/sub/copy"), fmt.Sprintf("old\n%d\n", uid))
			mentions(n, result.Stderr, "staged out 2 files")
			equal(n, "the lines of "+result.Stderr, strings.Count(result.Stderr, "\n"), 2+strings.Count(scratch, "8M"))
		}
		leftNothing(n)
	})
}

func TestTheDestinationMayHaveAnyNameAndHoldTheWorkingDirectory(t *testing.T) {
	onNode(t, func(n *node.Node) {
		const name = `a,b:c\d %n`
		n.Sh(n.Backing, `mkdir -p "$1/sub"; echo old >"$1/sub/old"; ln -s "$1" link`, name)
		cache := "--cache-dir=" + n.Disk + "/" + name
		for i, typed := range []string{"..", n.Origin + "/link", n.Origin + "/" + strings.ReplaceAll(name, "%", "%%")} {
			said := n.Sh(n.Origin+"/link/sub", `stagefs run "$1" --stage-out "$2" -- sh -ec 'stat -fc %T .; echo "$STAGEFS_OUT"; cp old $0' $3`, cache, typed, fmt.Sprint(i))
			equal(n, "what the job sees of "+typed, said, "overlayfs\n"+n.Origin+"/"+name+"\n")
			n.CheckHolds(n.BackingPath(fmt.Sprint(name, "/sub/", i)), "old\n")
		}
	})
}

func TestOriginsMayLieAroundAtAndInsideTheDestination(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir -p results/input; echo data >results/input/file")
		for i, outer := range []string{n.Origin, n.Origin + ":ro", n.Origin + "/results", n.Origin + "/results:ro"} {
			text := tellForm + fmt.Sprintf(`cd "$1/results"; cp input/file %d; if touch input/x 2>/dev/null; then exit 9; fi`, i)
			result := n.Stagefs(withResults(n, text, outer, n.Origin+"/results/input:ro")...)
			equal(n, "the form with "+outer, result.Stdout, "overlay\n")
			equal(n, "the warnings in "+result.Stderr, strings.Count(result.Stderr, "warning"), 0)
			n.CheckHolds(n.BackingPath(fmt.Sprint("results/", i)), "data\n")
		}
		leftNothing(n)
	})
}

func TestWithNoOverlayAnEmptyDestinationIsStagedAndAnotherIsWrittenStraight(t *testing.T) {
	for name, refuse := range map[string]func(n *node.Node){
		"no namespace":     func(n *node.Node) { setVariables(n, "STAGEFS_NO_NAMESPACE=1") },
		"unfit cache disk": cacheOnOverlay,
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				refuse(n)
				const text = tellForm + `echo line >>"$STAGEFS_OUT/log"; readlink /proc/self/ns/user`
				outside := n.Sh("/", "readlink /proc/self/ns/user")
				first := n.Stagefs(withResults(n, text)...)
				equal(n, "the first job's form and namespace", first.Stdout, "local\n"+outside)
				mentions(n, first.Stderr, "staged out 1 file", "there is no overlay")
				second := n.Stagefs(withResults(n, text)...)
				equal(n, "the second job's form and namespace", second.Stdout, "straight\n"+outside)
				mentions(n, second.Stderr, "written straight to", "has files already")
				mentions(n, n.Stagefs(withResults(n, text, n.Origin+":ro")...).Stdout, "straight")
				n.CheckHolds(n.BackingPath("results/log"), "line\nline\nline\n")
				leftNothing(n)
			})
		})
	}
}

func TestWithoutFUSEOrACacheDiskOutputsAreWrittenStraight(t *testing.T) {
	onNode(t, func(n *node.Node) {
		for _, path := range []string{n.Disk, "/run/fuse"} { // The latter is the sandbox's own /dev/fuse.
			n.Must(os.Chmod(path, 0o500))
			result := n.Stagefs(withResults(n, tellForm)...)
			equal(n, "the form without "+path, result.Stdout, "straight\n")
			mentions(n, result.Stderr, "cannot be kept on this node")
			n.Must(os.Chmod(path, 0o777))
		}
		leftNothing(n)
	})
}

func TestADestinationThatCannotRenameIsWrittenStraight(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Network(node.Net{"rename_errno": int(unix.EOPNOTSUPP)})
		result := n.Stagefs(withResults(n, tellForm)...)
		equal(n, "the form", result.Stdout, "straight\n")
		mentions(n, result.Stderr, "cannot rename")
	})
}

func TestSeveralNodesWriteStraightUnlessEachHasADirectoryOfItsOwn(t *testing.T) {
	onNode(t, func(n *node.Node) {
		defer setVariables(n, "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=2 SLURM_STEP_TASKS_PER_NODE=1(x2) SLURM_NODEID=1")()
		shared := n.Stagefs(withResults(n, tellForm+`touch "$STAGEFS_OUT/shard"`, n.Origin+":ro")...)
		equal(n, "the form", shared.Stdout, "straight\n")
		mentions(n, shared.Stderr, "several nodes", "%n")
		own := n.Stagefs(script(n, `stat -fc %T "$STAGEFS_OUT"; echo 1 >"$STAGEFS_OUT/shard"`, "--stage-out="+n.Origin+"/results/node-%n")...)
		equal(n, "the file system", own.Stdout, "overlayfs\n")
		n.CheckHolds(n.BackingPath("results/node-1/shard"), "1\n")

		setVariables(n, "STAGEFS_SHARE_SIZE=2")
		unnumbered := n.Try("stagefs", script(n, "true", "--stage-out="+n.Origin+"/%n")...)
		equal(n, "the status with no node number", unnumbered.Code, 1)
		mentions(n, unnumbered.Stderr, "STAGEFS_SHARE_RANK")
	})
}

func TestARunInsideAJobLeavesItsOverlayAlone(t *testing.T) {
	onNode(t, func(n *node.Node) {
		putResults(n)
		result := n.Stagefs(withResults(n, `stagefs run "$1" --stage-out "$1/results/inner" -- sh -ec 'cp "$0/results/old" "$STAGEFS_OUT"' "$1"`)...)
		mentions(n, result.Stderr, "an outer `stagefs run`", "is not cached", "staged out 1 file")
		n.CheckHolds(n.BackingPath("results/inner/old"), "old\n")
	})
}

func TestAnOverlayThatAnOutageDetachesComesBack(t *testing.T) {
	onNode(t, func(n *node.Node) {
		putResults(n)
		n.StartOrigin(node.Net{"attr_ms": 0})
		j := start(n, withResults(n, `overlays() { grep -c '^stagefs .* overlay ' /proc/self/mounts; }; echo ready; read _
			ls "$1/results" >/dev/null 2>&1 || echo "away: $(overlays)"
			until test "$(overlays)" = 1; do sleep 0.05; done; `+tellForm+`cp "$1/results/old" "$1/results/new"`)...).await("ready")
		n.Network(node.Net{"lookup_errno": int(unix.ENOTCONN)})
		j.resume().await("away: 0")
		n.Network(node.Net{"lookup_errno": 0})
		equal(n, "the status", j.await("overlay\n").wait(), 0)
		n.CheckHolds(n.BackingPath("results/new"), "old\n")
		leftNothing(n)
	})
}

func TestALinkIsStagedOutToSSHFS(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.StartOrigin(node.Net{"sshfs": 1})
		n.Stagefs(withResults(n, `cd "$1/results"; echo weights >step-3; ln -s step-3 latest`)...)
		n.CheckHolds(n.BackingPath("results/latest"), "weights\n")
	})
}

func TestALeftoverThatWritesInTheDestinationIsWaitedFor(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Stagefs(withResults(n, `mkfifo /tmp/pipe; (sleep 0.3; cat) </tmp/pipe >"$1/results/late" & echo all >/tmp/pipe`)...)
		n.CheckHolds(n.BackingPath("results/late"), "all\n")
	})
}

// killedJob leaves a checkpoint on the node, which the origin had no room for.
func killedJob(n *node.Node, name, victim string) {
	j := start(n, script(n, `echo ready; read _; echo 7 >"$STAGEFS_OUT/epoch"; sleep 2.5; echo saved; read _`, "--stage-out="+n.Origin+"/"+name)...).await("ready")
	n.Network(node.Net{"write_errno": int(unix.EDQUOT)})
	j.resume().await("saved").kill(victim)
	j.wait()
	n.WaitForNoProcesses()
	n.Network(node.Net{"write_errno": 0})
	equal(n, "whether the checkpoint arrived", n.Exists(n.BackingPath(name+"/epoch")), false)
}

func TestTheNextJobResumesFromWhatAKilledOneLeft(t *testing.T) {
	withEach(t, []string{"all", "run"}, func(n *node.Node, victim string) {
		killedJob(n, "results", victim)
		result := n.Stagefs(withResults(n, `cat "$1/results/epoch"`)...)
		equal(n, "the checkpoint", result.Stdout, "7\n")
		mentions(n, result.Stderr, "an earlier job left outputs on this node: staged out 1 file")
		leftNothing(n)
	})
}

func TestAnUnrelatedJobDeliversWhatAKilledOneLeftAndKeepsItsOwnStatus(t *testing.T) {
	onNode(t, func(n *node.Node) {
		killedJob(n, "results", "all")
		n.Network(node.Net{"write_errno": int(unix.EDQUOT)})
		host, _ := os.Hostname()
		mentions(n, n.Stagefs("run", "--", "true").Stderr, `"epoch" was not staged out`, "quota", "kept on this node, "+host)
		n.Network(node.Net{"write_errno": 0})
		equal(n, "the status", n.Try("stagefs", script(n, "exit 3")...).Code, 3)
		n.CheckHolds(n.BackingPath("results/epoch"), "7\n")
		equal(n, "whether anything is still kept", strings.Contains(n.Stagefs("status").Stdout, "Kept"), false)
	})
}

func TestALongDeliveryShowsProgressUnlessItIsQuiet(t *testing.T) {
	withEach(t, []string{"--quiet=false", "--quiet"}, func(n *node.Node, quiet string) {
		n.Network(node.Net{"link_mbs": 2})
		said := n.Stagefs(withResults(n, `head -c 6M /dev/urandom >"$1/results/model"`, quiet)...).Stderr
		equal(n, "whether there is progress in "+said, strings.Contains(said, "staging out to"), quiet != "--quiet")
	})
}
