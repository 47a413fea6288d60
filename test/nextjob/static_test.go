package nextjob

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"stagefs/test/node"
)

// lookAround makes every kind of call whose answer a static origin keeps.
const lookAround = `find . -printf '%p %y %m %s %T@ %l\n' | sort; cksum */* 2>&1 || :; ls class-000/missing class-001/new 2>&1 || :`

func TestAStaticOriginCostsTheNextJobAFewCallsForEachDirectory(t *testing.T) {
	onNode(t, func(n *node.Node) {
		const directories = 5
		tree(n, directories, 100)
		change(n, "ln -s data-00001.arrow class-000/link; ln -s nowhere class-001/dangling; ln -s class-002 latest")
		n.StartOrigin(node.Net{"attr_ms": 1000})
		runJob(n, ":static", lookAround)
		n.StartOrigin(node.Net{"attr_ms": 1000}) // Its client has forgotten everything, as it soon does.
		next := runJob(n, ":static", lookAround)
		next.atMost(n, "calls", 5*(directories+1))
		for _, counter := range []string{"read_bytes", "readdir", "readlink", "open"} {
			next.atMost(n, counter, 0)
		}
	})
}

func TestTheNextJobSeesWhatWasAddedRemovedAndReplacedInAStaticOrigin(t *testing.T) {
	onNode(t, func(n *node.Node) {
		tree(n, 6, 10)
		change(n, "ln -s class-000 latest; mkdir -p class-005/a/b; echo old > class-005/a/b/deep")
		const script = lookAround + "; cat class-005/a/b/deep"
		runJob(n, ":static", script)
		change(n, `rm class-000/data-00003.arrow; echo new > class-001/new
			head -c 8192 /dev/urandom > next; touch -r class-002/data-00004.arrow next; mv next class-002/data-00004.arrow
			mv class-003 swap; mv class-004 class-003; mv swap class-004; ln -sfn class-001 latest
			echo new > next; mv next class-005/a/b/deep`)
		runJob(n, ":static", script)
	})
}

func TestAFileAddedInTheSecondOfAJobShowsInTheNextOnAnOriginWithWholeSeconds(t *testing.T) {
	t.Parallel()
	for _, skew := range []int{0, -3600, 3600} {
		t.Run(fmt.Sprint("clock ", skew), func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				n.Network(node.Net{"coarse": 1, "skew_s": skew})
				change(n, "mkdir -m 777 d")
				// The job lists a directory between two changes, and prints the seconds between them.
				const listBetweenChanges = `new=$BACKING/d/$$; mkdir "$new"; first=$(stat -c %Y "$new")
					ls d/$$; touch "$new/late"; echo $(( $(stat -c %Y "$new") - first ))`
				n.Must(os.Setenv("BACKING", n.Backing))
				n.Eventually("both changes fall in one second", func() bool {
					output, _ := tryJob(n, ":static", listBetweenChanges, noTrace)
					return output == "0\n"
				})
				runJob(n, ":static", "find d | sort")
			})
		})
	}
}

func TestAnEditInPlaceShowsInAStaticOriginAfterEvict(t *testing.T) {
	onNode(t, func(n *node.Node) {
		names := tree(n, 1, 10)
		const sums = "cksum */*; stat -c %s */*"
		for i, evicted := range []string{names[3], "class-000"} {
			runJob(n, ":static", sums)
			n.Put(names[3], fileSize+1+i)
			tryJob(n, ":static", "stagefs evict "+evicted+" >/dev/null 2>&1")
			runJob(n, ":static", sums)
		}
	})
}

func TestAStaticOriginIsReadOnlyAndMayHoldAWritableOne(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir out")
		got, _ := tryJob(n, ":static", "touch file 2>&1 || :; echo result > out/file", n.Origin+"/out")
		if !strings.Contains(got, "Read-only file system") {
			t.Errorf("a write gave %q", got)
		}
		n.CheckHolds(n.BackingPath("out/file"), "result\n")
	})
}

func TestInRootsCacheOneUsersStaticMetadataIsNotUsedForAnother(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Dataset("private", 5, fileSize)
		n.Dataset("shared", 5, fileSize)
		change(n, "chown -R 2:2 private shared/data-00000.arrow; chmod 700 private; chmod 600 shared/data-00000.arrow")
		n.Settle()
		const script = "ls -l private 2>&1 || :; stat -c %s private/data-00001.arrow 2>&1 || :; cksum private/data-00001.arrow shared/* 2>&1 || :"
		for job, uid := range []int{node.User, node.OtherUser, node.User} {
			id := fmt.Sprint("--job=", job)
			n.Stagefs("prolog", n.Origin+":static", id, fmt.Sprint("--user=", uid), "--time-limit=1m")
			user := n.As(uid)
			var got string
			listings := n.Cost("readdir", func() { got = user.Sh(fmt.Sprint("/run/stagefs/", job, n.Origin), script) })
			if want := user.Sh(n.Backing, script); got != want {
				t.Errorf("user %d saw\n%sand the origin allows\n%s", uid, got, want)
			}
			if job == 2 && listings != 0 {
				t.Errorf("the first user's next job listed the origin again, with %d calls", listings)
			}
			n.Stagefs("epilog", id, "--time-limit=1m")
			n.WaitForNoProcesses()
		}
	})
}
