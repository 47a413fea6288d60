package everyday

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

// withPlainUser gives body a node whose commands a plain user runs.
func withPlainUser(t *testing.T, body func(n *node.Node)) {
	t.Helper()
	node.Run(t, func(n *node.Node) { body(n.As(node.User)) })
}

// summaryOf runs a script in a job with one origin, and returns what stagefs printed.
func summaryOf(n *node.Node, origin, text string) string {
	n.T().Helper()
	return n.Stagefs("run", origin, "--", "sh", "-ec", `cd "$0"; `+text, strings.TrimSuffix(origin, ":static")).Stderr
}

func expectPhrases(n *node.Node, text string, phrases ...string) {
	n.T().Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			n.T().Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

func makeLinks(n *node.Node, links map[string]string) {
	for name, target := range links {
		n.Must(os.Symlink(target, n.BackingPath(name)))
	}
}

func TestTheCacheIsShownByOriginAndEmptiedWithNothingMounted(t *testing.T) {
	withPlainUser(t, func(n *node.Node) {
		n.Dataset("a/sub", 4, node.MiB)
		n.Dataset("b", 2, node.MiB)
		n.Settle()
		a, b := n.Origin+"/a", n.Origin+"/b"
		summaryOf(n, a+":static", "cat sub/* >/dev/null")
		summaryOf(n, b, "cat * >/dev/null")
		expectPhrases(n, n.Stagefs("status").Stdout, "Nothing is mounted", "4.0 MiB 4 files "+a+" 2.0 MiB 2 files "+b)
		expectPhrases(n, n.Stagefs("status", n.Origin).Stdout, "6.0 MiB in 6 files")

		expectPhrases(n, n.Stagefs("evict", a+"/sub").Stdout, "Evicted 4 files")
		var status control.Status
		n.Must(json.Unmarshal([]byte(n.Stagefs("status", "--json").Stdout), &status))
		if len(status.Origins) != 1 || string(status.Origins[0].Path) != b || len(node.Processes()) > 0 {
			t.Errorf("status has %+v, and these run: %v", status.Origins, node.Processes())
		}
	})
}

func TestAJobThatStartsDuringAStatusGetsItsOwnLimits(t *testing.T) {
	withPlainUser(t, func(n *node.Node) {
		summaryOf(n, n.Origin, "true")
		const script = `for i in $(seq 8); do
			stagefs status >/dev/null & stagefs run "$1" --cache-size=8M --quiet -- stagefs status --json "$1"; wait
		done`
		if got := strings.Count(n.Sh(n.Root, script, n.Origin), fmt.Sprint(`"limit_bytes": `, 8*node.MiB)); got != 8 {
			t.Errorf("%d of 8 jobs had their limit", got)
		}
	})
}

func TestPrefetchFollowsLinksOnceEachAndNeedsNoMount(t *testing.T) {
	withPlainUser(t, func(n *node.Node) {
		n.Dataset("hub/blobs", 2, node.MiB)
		n.Dataset("hub/extra", 1, node.MiB)
		n.Put("hub/snapshot/own", node.MiB)
		n.Put("hub/unused", node.MiB)
		makeLinks(n, map[string]string{
			"hub/snapshot/a": "../blobs/data-00000.arrow", "hub/snapshot/again": "a", "hub/snapshot/mine": "own",
			"hub/snapshot/b": n.Origin + "/hub/blobs/data-00001.arrow", "hub/snapshot/dir": "../extra",
			"hub/snapshot/up": "..", "hub/snapshot/loop": "loop", "hub/extra/back": "../snapshot",
			"hub/snapshot/dangling": "nowhere", "hub/snapshot/local": "/etc/passwd",
		})
		n.Settle()
		result := n.Stagefs("prefetch", n.Origin+"/hub/snapshot")
		expectPhrases(n, result.Stdout+result.Stderr, "Cached 4 files (4.0 MiB)", `"/etc/passwd", outside the mount`)
		n.WaitForNoProcesses()
		if fetched := n.Fetched(func() { summaryOf(n, n.Origin, "cd hub/snapshot; cat a b own dir/*.arrow >/dev/null") }); fetched != 0 {
			t.Errorf("the job fetched %d bytes", fetched)
		}
		if missing := n.Try("stagefs", "prefetch", n.Origin+"/missing"); missing.Code != 1 || !strings.Contains(missing.Stderr, "missing") {
			t.Errorf("a missing path gave %+v", missing)
		}
	})
}

func TestTheSummaryNamesTheNetworkDirectoriesThatLinksLedTo(t *testing.T) {
	withPlainUser(t, func(n *node.Node) {
		n.Dataset("my blobs", 2, 100)
		n.Dataset("extra", 1, 100)
		n.Put("snapshot/own", 100)
		makeLinks(n, map[string]string{
			"snapshot/a": "../my blobs/data-00000.arrow", "snapshot/b": "../my blobs/data-00001.arrow",
			"snapshot/dir": "../extra", "snapshot/local": "/etc/passwd",
		})
		summary := summaryOf(n, n.Origin+"/snapshot", "cat a b dir/* local >/dev/null")
		expectPhrases(n, summary, fmt.Sprintf("Add these origins: %s/extra '%s/my blobs'", n.Origin, n.Origin))
		if local := summaryOf(n, n.Origin+"/snapshot", "cat local >/dev/null"); strings.Contains(summary+local, "/etc") || strings.Contains(local, "led out") {
			t.Errorf("a local directory is advised:\n%s%s", summary, local)
		}
	})
}

func TestTheSummaryCountsWaitsSideBySideOnceAndNoIdleTime(t *testing.T) {
	withPlainUser(t, func(n *node.Node) {
		n.Dataset("data", 16, 100)
		n.Settle()
		n.Network(node.Net{"rtt_us": 50_000})
		const script = `for f in data/*; do cat $f >/dev/null & done; wait; sleep 1; cut -d' ' -f1 /proc/uptime >&2`
		began, err := strconv.ParseFloat(strings.Fields(string(n.Read("/proc/uptime")))[0], 64)
		n.Must(err)
		summary := summaryOf(n, n.Origin, script)
		var ended, waited float64
		_, err = fmt.Sscan(summary, &ended)
		n.Must(err)
		_, err = fmt.Sscan(regexp.MustCompile(`[\d.]+ s spent waiting`).FindString(summary), &waited)
		n.Must(err)
		if busy := ended - began - 1; waited < 0.1 || waited > busy+0.1 {
			t.Errorf("the job was busy for %.2f s:\n%s", busy, summary)
		}
	})
}

func TestTheSummaryOfARemovalGivesNoAdviceAboutPaths(t *testing.T) {
	withPlainUser(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir -p old/sub; touch old/a")
		summary := summaryOf(n, n.Origin, "rm -r old")
		expectPhrases(n, summary, "3 changes")
		if strings.Contains(summary, "served no reads") {
			t.Errorf("got %s", summary)
		}
	})
}

func TestStatusShowsEachMountsJobAndProcess(t *testing.T) {
	withPlainUser(t, func(n *node.Node) {
		job := n.Command("env", "SLURM_JOB_ID=4711", "stagefs", "run", n.Origin, "--", "stagefs", "status")
		printed := n.Succeed(job).Stdout
		expectPhrases(n, printed, fmt.Sprint("job 4711, process ", job.Process.Pid))
	})
}
