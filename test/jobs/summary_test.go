package jobs

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestTheSummaryGivesWhatWasReadAndQuietGivesNothing(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("shard", 8*node.MiB)
		n.Settle()
		const read = `cat "$1/shard" >/dev/null`
		mentions(n, n.Stagefs(script(n, read, n.Origin)...).Stderr, "(0% already cached", "8.0 MiB fetched")
		warm := n.Stagefs(script(n, read, n.Origin)...).Stderr
		mentions(n, warm, "stagefs: "+n.Origin+": 1 file opened, 8.0 MiB read (100% already cached; ", ", 0 B fetched, ", "s spent waiting")
		equal(n, "lines of the warm summary", strings.Count(warm, "\n"), 2)
		equal(n, "quiet summary", n.Stagefs(script(n, read, n.Origin, "--quiet", "--scratch=1M")...).Stderr, "")
	})
}

func TestTheSummarySaysWhatToChange(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		n.Put("shard", 24*node.MiB)
		n.PutBytes("model.pt", []byte("good"))
		n.Must(os.Chown(n.Backing+"/model.pt", node.User, node.User))
		n.Network(node.Net{"rtt_us": 1500})
		n.Settle()
		const looks = `for i in $(seq 400); do test -f "$1/shard"; done`
		for _, c := range []struct {
			work, flag string
			phrases    []string
		}{
			{"true", "--ttl=0s", []string{"served no reads"}},
			{`head -c1 "$1/shard"`, "--no-namespace", []string{"served no reads", "$STAGEFS_ROOT"}},
			{`cat "$1/shard" >/dev/null`, "--cache-size=8M", []string{"--cache-size"}},
			{looks, "--ttl=0s", []string{"this line is faster", n.Origin + ":static --"}},
			{`sh -c 'exec >"$0"; echo half; kill -KILL $$' "$1/model.pt" || :`, "--ttl=0s", []string{"1 failed save discarded", "model.pt", "--atomic"}},
			{`head -c 3M /dev/zero >"$TMPDIR/t"; rm "$TMPDIR/t"`, "--scratch=8M", []string{"scratch: peak 3.0 MiB of 8.0 MiB"}},
		} {
			mentions(n, n.Stagefs(script(n, c.work, n.Origin, c.flag)...).Stderr, c.phrases...)
		}
		equal(n, "hints with :ro", strings.Count(n.Stagefs(script(n, looks, n.Origin+":ro")...).Stderr, "faster"), 0)
	})
}

func TestALateWriteErrorThatTheProgramIgnoresFailsTheJobAndIsPrintedEvenWithQuiet(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Network(node.Net{"write_errno": int(unix.EDQUOT), "late": 1})
		for _, quiet := range []string{"--quiet=false", "--quiet"} {
			result := n.Try("stagefs", inOrigin(n, "echo lost > results.csv || :", quiet)...)
			mentions(n, result.Stderr, "failed after the program had been told of success", "results.csv", "quota", "counts as failed")
			equal(n, "status", result.Code, 1)
		}
	})
}

func TestAJobFailsOnlyForALossThatItMayNotHaveHeardOfAndHasNotMadeGood(t *testing.T) {
	onNode(t, func(n *node.Node) {
		for _, c := range []struct {
			work         string
			late, status int
		}{
			{"echo too long > model.pt", 1, 1},
			{"echo too long > model.pt; echo ok > other.pt", 1, 1},
			{"echo too long > next; mv next result; echo ok > next", 1, 1},
			{"echo too long > model.pt; echo ok > model.pt", 1, 0},
			{"echo too long > model.pt; echo ok > next; mv next model.pt", 1, 0},
			{"echo too long > result; echo ok > result", 1, 0},
			{"echo too long > model.pt", 0, 0},
			{"echo too long | dd of=model.pt conv=fsync", 1, 0},
			{"echo too long | dd of=result conv=fsync", 1, 0},
		} {
			n.Network(node.Net{"write_errno": int(unix.EDQUOT), "fail_at": 4, "late": c.late})
			result := n.Try("stagefs", inOrigin(n, "set +e; "+c.work+"; exit 0")...)
			equal(n, "the status after "+c.work, result.Code, c.status)
		}
	})
}

func TestTheSummaryNamesWhatAKilledSaveWrote(t *testing.T) {
	onNode(t, func(n *node.Node) {
		const killed = `sh -c 'exec > trials.pkl; echo record; kill -KILL $$' || :`
		mentions(n, n.Stagefs(inOrigin(n, killed, "--quiet")...).Stderr, n.Origin+"/.trials.pkl.partial")
		n.CheckHolds(n.BackingPath(".trials.pkl.partial"), "record\n")
	})
}

// This is what numpy.memmap(mode="w+") does. A full ext4 disk gives SIGBUS.
func TestAMappingLargerThanTheScratchFailsTheJobAndIsInTheSummary(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Need("python3")
		const program = `
import mmap, os
path, size = os.environ["TMPDIR"] + "/array", 16 << 20
with open(path, "w+b") as file:
    file.truncate(size)
    array = mmap.mmap(file.fileno(), size)
array[:] = b"x" * size
array.close()
with open(path, "rb") as file:
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    print("zeros:", mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[:].count(0))
`
		result := n.Try("stagefs", "run", "--scratch=4M", "--", "/usr/bin/python3", "-c", program)
		equal(n, "what the job read", result.Stdout, "")
		equal(n, "status", result.Code, 128+int(unix.SIGBUS))
		mentions(n, result.Stderr, "array", "told of success", "--scratch")
		mentions(n, n.Log(), "array")
	})
}
