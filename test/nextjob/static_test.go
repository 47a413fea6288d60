package nextjob

import (
	"fmt"
	"strings"
	"testing"

	"stagefs/test/node"
)

// lookAround makes every kind of call whose answer a static origin keeps for the job.
const lookAround = `find . -printf '%p %y %m %s %T@ %l\n' | sort; cksum */* 2>&1 || :; ls class-000/missing class-001/new 2>&1 || :`

func TestAStaticOriginCostsAboutOneCallForEachFileHoweverLongTheJob(t *testing.T) {
	onNode(t, func(n *node.Node) {
		files := len(tree(n, 5, 100))
		change(n, "ln -s data-00001.arrow class-000/link; ln -s nowhere class-001/dangling; ln -s class-002 latest")
		n.StartOrigin(node.Net{"attr_ms": 60_000})
		runJob(n, ":static", lookAround)
		n.StartOrigin(node.Net{"attr_ms": 60_000}) // Its client has forgotten everything, as it soon does.
		next := runJob(n, ":static", "for epoch in 1 2 3; do "+lookAround+"; done")
		next.atMost(n, "calls", 3*files/2)
		next.atMost(n, "read_bytes", 0)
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

// A download grows under its final name, and Hugging Face rewrites refs/main. Neither changes the directory.
func TestTheNextJobSeesEditsInPlaceInAStaticOrigin(t *testing.T) {
	onNode(t, func(n *node.Node) {
		names := tree(n, 1, 10)
		const sums = "stat -c %s */*; cksum */*"
		runJob(n, ":static", sums)
		for i, size := range []int{fileSize / 2, fileSize, 3 * node.MiB} {
			n.Put(names[i], size)
		}
		runJob(n, ":static", sums)
	})
}

func TestAStaticJobOpensAFileThatWasReplacedAfterItWasListed(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("shard", 5000)
		n.Put(".next", 7000)
		want := n.Sh(n.Backing, "cksum < .next")
		got, _ := tryJob(n, ":static", fmt.Sprintf("ls -l > /dev/null; mv %[1]s/.next %[1]s/shard; cksum < shard", n.Backing))
		if got != want {
			n.T().Errorf("the job read %q, and the origin holds %q", got, want)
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

func TestRootsCacheGivesEachJobOnlyWhatTheOriginAllowsItsUserNow(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Dataset("private", 5, fileSize)
		n.Dataset("shared", 5, fileSize)
		change(n, "chown -R 2:2 private shared/data-00000.arrow; chmod 700 private; chmod 600 shared/data-00000.arrow")
		n.Settle()
		const script = "ls -l private 2>&1 || :; stat -c %s private/data-00001.arrow 2>&1 || :; cksum private/data-00001.arrow shared/* 2>&1 || :"
		for job, uid := range []int{node.User, node.OtherUser, node.User} {
			if job == 2 {
				change(n, "chmod 600 shared/data-00001.arrow")
			}
			id := fmt.Sprint("--job=", job)
			n.Stagefs("prolog", n.Origin+":static", id, fmt.Sprint("--user=", uid), "--time-limit=1m")
			user := n.As(uid)
			got := user.Sh(fmt.Sprint("/run/stagefs/", job, n.Origin), script)
			if want := user.Sh(n.Backing, script); got != want {
				t.Errorf("user %d saw\n%sand the origin allows\n%s", uid, got, want)
			}
			n.Stagefs("epilog", id, "--time-limit=1m")
			n.WaitForNoProcesses()
		}
	})
}
