package everyday

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"testing"

	"stagefs/test/node"
)

var bothScratches = []string{"--scratch=32M", "--scratch=32M:soft"}

// stagedOut is script for a job that works in $STAGEFS_OUT, which goes to results on the origin.
func stagedOut(n *node.Node, text string, words ...string) []string {
	return script(n, `cd "$STAGEFS_OUT"; `+text, append([]string{"--stage-out=" + n.Origin + "/results"}, words...)...)
}

func arrives(n *node.Node, name, want string) {
	n.T().Helper()
	n.Eventually(name+" arrives", func() bool {
		got, err := os.ReadFile(n.BackingPath("results/" + name))
		return err == nil && string(got) == want
	})
}

// describeTree prints all that is promised of each file, link and directory.
const describeTree = `find . -mindepth 1 -printf '%p %y %m %T@ %l\0' ! -type d -printf '%p %s\0' | sort -z | tr '\0' '\n'; find . -type f -perm -400 -size -9M -exec sha256sum {} + | sort`

func TestATreeArrivesWithItsNamesLinksModesAndTimes(t *testing.T) {
	withEach(t, bothForms, func(n *node.Node, form string) {
		const text = `mkdir -p empty/deeper a/b locked; head -c 3M /dev/urandom >a/b/large; : >a/none; ln a/b/large hard
			for name in 'a b' -rf "$(printf 'new\nline')" "$(printf '\377')" '$(x)' .hidden "$(printf %0255d 0)"; do echo "$name" >"./$name"; done
			echo x >tool; chmod 751 tool; echo x >locked/file; chmod 444 locked/file; chmod 500 locked; echo secret >closed; chmod 0 closed
			ln -s a/b relative; ln -s /no/such dangling; ln -s loop loop; touch -h -d 2001-02-03 a/none empty relative
			truncate -s 1G sparse; echo x >>sparse; truncate -s 2G sparse; setfattr -n user.note -v x tool
			` + describeTree + `; mkfifo pipe; ln -s "$STAGEFS_OUT/tool" latest; exit 7`
		result := n.Try("stagefs", stagedOut(n, text, form, "--stage-out="+n.Disk+"/new/results")...)
		equal(n, "the status after "+result.Stderr, result.Code, 7)
		equal(n, "the link into the outputs", n.Sh(n.Disk+"/new/results", "readlink latest; rm latest"), n.Disk+"/new/results/tool\n")
		equal(n, "the tree", n.Sh(n.Disk+"/new/results", describeTree), result.Stdout)
		n.CheckHolds(n.Disk+"/new/results/closed", "secret\n")
		equal(n, "the links, blocks and attributes", n.Sh(n.Disk+"/new/results", "stat -c %h hard; du -m sparse; getfattr --only-values -n user.note tool"), "2\n1\tsparse\nx")
		mentions(n, result.Stderr, "staged out 18 files")
		leftNothing(n)
	})
}

// listing names the files in results, each with its first line.
func listing(n *node.Node) string {
	return n.Sh(n.BackingPath("results"), `find . -mindepth 1 \( -type f -o -empty \) | sort | while read -r path; do
		printf '%s:%s ' "${path#./}" "$(test -d "$path" || head -c 20 "$path" | tr -d '\0' | head -1)"; done`)
}

// withOlder runs a script in results on the origin's own disk, as an earlier job.
func withOlder(n *node.Node, text string) {
	n.Sh(n.Backing, "mkdir -p results; cd results; "+text)
}

// bothRenames is onNode for an origin whose renames take flags, and for one like NFS.
func bothRenames(t *testing.T, body func(n *node.Node)) {
	withEach(t, []string{"local", "nfs"}, func(n *node.Node, kind string) {
		if kind == "nfs" {
			n.Network(node.Net{"no_exchange": 1})
		}
		body(n)
	})
}

func TestRewritesRenamesAndRemovalsOfTheJobsOwnFilesFollow(t *testing.T) {
	bothRenames(t, func(n *node.Node) {
		withOlder(n, "mkdir shared ../elsewhere; echo theirs >shared/theirs")
		j := start(n, stagedOut(n, `mkdir old was-directory swapped; head -c 4M /dev/urandom >old/large; ln -s "$1/elsewhere" was-link
			for name in rewritten removed taken shared/ours was-file was-directory/x swapped/a swapped/b; do echo 1 >$name; done; echo 1 >last; read _
			time=$(stat -c %y rewritten); echo 2 >rewritten; touch -d "$time" rewritten
			mkdir next; echo 2 >next/a; mv swapped/b next/c; rm -r swapped; mv next swapped
			mv old new; rm -r removed taken shared/ours was-*; mkdir was-file was-link; echo 2 | tee was-file/x was-link/x >was-directory; read _
			echo 3 >last`)...)
		arrives(n, "last", "1\n")
		withOlder(n, "echo by another job >taken")
		written := n.Cost("write_bytes", func() {
			j.resume()
			arrives(n, "rewritten", "2\n")
			n.Eventually("the old directory goes", func() bool { return !n.Exists(n.BackingPath("results/old")) })
			equal(n, "the status", j.resume().wait(), 0)
		})
		equal(n, "whether the renamed file was sent again", written > node.MiB, false)
		withOlder(n, "test $(stat -c %s new/large) = 4194304; rm -r new; test -z $(ls ../elsewhere)")
		equal(n, "the files", listing(n), "last:3 rewritten:2 shared/theirs:theirs swapped/a:2 swapped/c:1 taken:by another job "+
			"was-directory:2 was-file/x:2 was-link/x:2 ")
	})
}

func TestAnotherJobsRewriteOutlastsARemovalOrARenameOfItsName(t *testing.T) {
	attributeCacheMs := map[string]int{"fresh attributes": 0, "cached attributes": 60_000}
	withEach(t, slices.Collect(maps.Keys(attributeCacheMs)), func(n *node.Node, client string) {
		n.StartOrigin(node.Net{"attr_ms": attributeCacheMs[client]})
		j := start(n, stagedOut(n, `echo ours | tee removed replaced >renamed; read _; echo 1 >last; read _; rm removed replaced; mv renamed new`)...)
		arrives(n, "renamed", "ours\n")
		j.resume()
		arrives(n, "last", "1\n")
		n.Sh(n.Origin+"/results", "stat removed renamed replaced")
		withOlder(n, "echo by another job | tee removed next >renamed; mv next replaced")
		equal(n, "the status", j.resume().wait(), 0)
		equal(n, "the files", listing(n), "last:1 new:ours removed:by another job renamed:by another job replaced:by another job ")
	})
}

func TestAResubmittedJobChangesOlderFilesAsIfItWroteToTheDestination(t *testing.T) {
	const older = `mkdir -p gone/deep anew kept moved; head -c 3M /dev/zero | tee large history >touched; ln large twin
		for name in gone/deep/x anew/a anew/b kept/x kept/y moved/x rewritten renamed tool locked; do echo old >$name; done
		chmod 500 gone/deep; chmod 444 locked; ln -s rewritten latest`
	const text = `chmod 700 gone/deep; rm -r gone anew kept/y twin; mkdir anew; echo new | tee anew/a kept/z >rewritten; mv renamed moved/
		echo new >>history; chmod 751 tool; ln -sfn tool latest; ln kept/x link; touch -d 2001-02-03 touched; : <>large
		chmod 644 locked; echo more >>locked; chmod 750 kept; mv moved elsewhere`
	const describe = `find . -mindepth 1 -printf '%p %y %m %l\n' ! -type d -printf '%p %n\n' | sort; find . -type f -exec cksum {} + | sort; stat -c %Y touched`
	bothRenames(t, func(n *node.Node) {
		withOlder(n, older)
		direct := n.UserDir("direct")
		n.Sh(direct, older+"\n"+text)
		written := n.Cost("write_bytes", func() { n.Stagefs(stagedOut(n, text)...) })
		equal(n, "the tree", n.Sh(n.BackingPath("results"), describe), n.Sh(direct, describe))
		equal(n, "whether more than the touched file has travelled", written > 4*node.MiB, false)
		leftNothing(n)
	})
}

func TestTidyingAPartialFileDoesNotMakeItsOtherNameSomeoneElses(t *testing.T) {
	onNode(t, func(n *node.Node) {
		withOlder(n, "echo 1 >model; echo 2 >tmp; ln tmp .model.partial")
		n.Stagefs(stagedOut(n, "echo 3 >tmp; mv tmp model")...)
		equal(n, "the files", listing(n), "model:3 ")
	})
}

func TestLogsGrowInPlaceWhileACheckpointIsOnItsWay(t *testing.T) {
	onNode(t, func(n *node.Node) {
		withOlder(n, "echo 0 | tee metrics.csv >train.log")
		metrics := n.Stat(n.BackingPath("results/metrics.csv")).Ino
		n.Network(node.Net{"stream_mbs": 1})
		j := start(n, stagedOut(n, `mkdir logs; exec 3>train.log 4>logs/progress 5>half.pt; for fd in 3 4 5; do echo 1 >&$fd; done; echo 1 >>metrics.csv; read _
			exec 5>&-; head -c 32M /dev/zero >model.pt; read _; echo 2 >&3; echo 2 >&4; echo 2 >>metrics.csv; read _`)...)
		arrives(n, "train.log", "1\n")
		arrives(n, "logs/progress", "1\n")
		equal(n, "whether an open checkpoint was copied", n.Exists(n.BackingPath("results/half.pt")), false)
		j.resume()
		n.Eventually("the checkpoint is on its way", func() bool { return n.Network(nil)["write_bytes"] >= node.MiB })
		j.resume()
		arrives(n, "train.log", "1\n2\n")
		arrives(n, "logs/progress", "1\n2\n")
		arrives(n, "metrics.csv", "0\n1\n2\n")
		equal(n, "whether the checkpoint came first", n.Exists(n.BackingPath("results/model.pt")), false)
		n.Network(node.Net{"stream_mbs": 0})
		equal(n, "the status", j.resume().wait(), 0)
		equal(n, "the inode of the appended file", n.Stat(n.BackingPath("results/metrics.csv")).Ino, metrics)
	})
}

func TestACheckpointThatIsRewrittenFasterThanItCanLeaveStillArrives(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Network(node.Net{"link_mbs": 2})
		j := start(n, stagedOut(n, `for i in $(seq 10 60); do yes $i | head -c 3M >model.pt; sleep 1; done`)...)
		n.Eventually("a version arrives", func() bool { return n.Exists(n.BackingPath("results/model.pt")) })
		equal(n, "its different lines", n.Sh(n.Backing, "uniq results/model.pt | wc -l"), "1\n")
		j.kill("all")
	})
}

func TestANameThatSomeoneElseWroteMeanwhileStaysBesideTheJobs(t *testing.T) {
	bothRenames(t, func(n *node.Node) {
		withOlder(n, "echo old | tee rewritten appended >removed")
		j := start(n, stagedOut(n, `exec 3>new.pt; mkdir shared; echo ours | tee -a appended shared/ours rewritten >&3; rm removed; echo ready; read _`)...)
		j.await("ready")
		withOlder(n, "mkdir -p shared; echo theirs | tee new.pt rewritten appended removed >shared/theirs")
		equal(n, "the status", j.resume().wait(), 1)
		mentions(n, j.output(), `"new.pt" was written by someone else`, `"rewritten" was written`, `"appended" was written`,
			`"removed" was removed by the job, but not`)
		equal(n, "the files", regexp.MustCompile(`conflict-\w+`).ReplaceAllString(listing(n), "conflict"),
			"appended:theirs appended.conflict:old new.pt:theirs new.pt.conflict:ours removed:theirs "+
				"rewritten:theirs rewritten.conflict:old shared/ours:ours shared/theirs:theirs ")
		leftNothing(n)
	})
}

func TestAnotherJobsFileIsToldFromAnOlderOneWhereTimesHaveWholeSeconds(t *testing.T) {
	withEach(t, []string{"true", "echo old >older"}, func(n *node.Node, older string) {
		n.Network(node.Net{"coarse": 1})
		withOlder(n, older)
		j := start(n, stagedOut(n, `exec 3>result; echo ours | tee older >&3; echo ready; read _`)...).await("ready")
		withOlder(n, "echo theirs >result")
		equal(n, "the status", j.resume().wait(), 1)
		equal(n, "the files", n.Sh(n.BackingPath("results"), "cat older* result*"), "ours\ntheirs\nours\n")
	})
}

func TestOutputsGetTheRightsThatADirectWriteWouldHaveGiven(t *testing.T) {
	const older = `mkdir plain; echo old >plain/old; setfacl -d -m g:%d:rwx,o::--- .; mkdir project; echo old | tee project/old private >tool
		chmod 600 private; setfacl -m u:%[1]d:r private`
	const text = `umask 077; mkdir run; for name in new run/new plain/new plain/old project/new project/old private secret public; do echo new >$name; done
		chmod 600 secret; chmod 644 public; chmod u+x tool`
	const describe = `find . -mindepth 1 | sort | xargs getfacl`
	onNode(t, func(n *node.Node) {
		n.Need("setfacl")
		direct, staged := n.UserDir("direct"), n.UserDir("staged")
		for _, dir := range []string{direct, staged} {
			n.Sh(dir, fmt.Sprintf(older, node.User+1))
		}
		n.Sh(direct, text)
		n.Stagefs(stagedOut(n, text, "--stage-out="+staged)...)
		equal(n, "the rights", n.Sh(staged, describe), n.Sh(direct, describe))
	})
}

func TestAColleaguesFileKeepsItsOwnerAndAProjectsFileItsGroup(t *testing.T) {
	node.Run(t, func(root *node.Node) {
		root.NeedRoot("to give files to others")
		root.Sh(root.Backing, fmt.Sprintf(`mkdir results; cd results; echo old | tee theirs >ours; chmod 666 theirs; chmod 640 ours
			chown %[1]d:%[1]d theirs; chown %[2]d:%[1]d . ours`, node.User+1, node.User))
		n := root.As(node.User)
		const describe = "stat -c '%n %u %g %a' theirs ours"
		before := n.Sh(n.BackingPath("results"), describe)
		n.Stagefs(stagedOut(n, "echo new | tee theirs >ours")...)
		equal(n, "the rights", n.Sh(n.BackingPath("results"), describe), before)
		equal(n, "the files", listing(n), "ours:new theirs:new ")
	})
}

func TestADirectoryThatSomeoneRemovedFromTheDestinationIsSentAgain(t *testing.T) {
	onNode(t, func(n *node.Node) {
		j := start(n, stagedOut(n, `mkdir -p a/b; echo 1 >a/b/first; read _; echo 2 >a/b/second`)...)
		arrives(n, "a/b/first", "1\n")
		withOlder(n, "rm -r a")
		equal(n, "the status", j.resume().wait(), 0)
		equal(n, "the files", listing(n), "a/b/first:1 a/b/second:2 ")
	})
}

func TestRemovingALocalDirectoryRemovesNothingFromTheOriginAndFailsTheJob(t *testing.T) {
	onNode(t, func(n *node.Node) {
		j := start(n, stagedOut(n, `echo 1 >result; read _; rm -r "$STAGEFS_OUT"`, "--no-namespace")...)
		arrives(n, "result", "1\n")
		equal(n, "the status", j.resume().wait(), 1)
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
		} {
			result := n.Try("stagefs", stagedOut(n, "echo started", flag)...)
			equal(n, "whether "+flag+" is refused", result.Code != 0 && result.Stdout == "", true)
			mentions(n, result.Stderr, want, "--stage-out")
		}
		leftNothing(n)
	})
}
