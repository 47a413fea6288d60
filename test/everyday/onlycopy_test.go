package everyday

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/test/node"
)

// statusDocument is what these tests read of `stagefs status --json`.
type statusDocument struct {
	Cache control.CacheStatus    `json:"cache"`
	Kept  []cachedir.KeptOutputs `json:"kept_outputs"`
}

func cacheStatus(n *node.Node) (status statusDocument) {
	n.Must(json.Unmarshal([]byte(n.Stagefs("status", "--json").Stdout), &status))
	return status
}

// rescue checks that kept outputs outlast another job and clean. It then saves them with the command
// that status gives, and removes them.
func rescue(n *node.Node, files int64) {
	n.T().Helper()
	n.WaitForNoProcesses()
	n.Stagefs(script(n, "true", "--scratch=1M")...)
	mentions(n, n.Stagefs("clean").Stdout, "Kept: ", "clean --force")
	kept := cacheStatus(n).Kept
	command := regexp.MustCompile("`(cp .*?)`").FindStringSubmatch(n.Stagefs("status").Stdout)
	if len(kept) != 1 || command == nil {
		n.T().Fatalf("status shows %+v as kept, with the command %q", kept, command)
	}
	equal(n, "the number of kept files", kept[0].Files, files)
	n.CheckLists(string(kept[0].Path)+"/..", cachedir.OutputsName)
	n.Sh("/", command[1])
	mentions(n, n.Stagefs("clean", "--force").Stdout, "did not finish staging out")
	leftNothing(n)
}

func TestWhatAFullQuotaRefusesIsKeptAndTheOldFileStays(t *testing.T) {
	withEach(t, bothScratches, func(n *node.Node, scratch string) {
		for late := range 2 {
			n.Sh(n.Backing, "mkdir -p results/d; echo old >results/d/large")
			n.Network(node.Net{"write_errno": int(unix.EDQUOT), "fail_at": node.MiB, "late": late})
			result := n.Try("stagefs", stagedOut(n, `mkdir d; head -c 2M /dev/zero >d/large; echo 1 | tee small >"$TMPDIR/t"`, scratch, "--quiet")...)
			equal(n, "the status", result.Code, 1)
			mentions(n, result.Stderr, `"d/large" was not staged out: disk quota exceeded`, "clean --force")
			n.CheckHolds(n.BackingPath("results/small"), "1\n")
			n.CheckHolds(n.BackingPath("results/d/large"), "old\n")
			n.CheckLists(n.BackingPath("results/d"), "large")
			n.Network(node.Net{"write_errno": 0})
			rescue(n, 1)
			equal(n, "the saved size", n.Stat(n.BackingPath("results/d/large")).Size, 2*node.MiB)
		}
	})
}

func TestAnOldCheckpointMakesRoomForTheNewOneOnAFullDestination(t *testing.T) {
	onNode(t, func(n *node.Node) {
		small := n.UserDir("small")
		n.Must(unix.Mount("small", small, "tmpfs", 0, "size=3m,mode=777"))
		n.Stagefs(stagedOut(n, `head -c 2M /dev/zero >1.pt; until test -e `+small+`/1.pt; do sleep 0.1; done
			head -c 2M /dev/urandom >2.pt; rm 1.pt`, "--stage-out="+small)...)
		n.CheckLists(small, "2.pt")
	})
}

func TestAnOutageAtTheEndIsWaitedOut(t *testing.T) {
	onNode(t, func(n *node.Node) {
		j := start(n, stagedOut(n, `echo ready; read _; mkdir d; echo 1 >d/result`)...).await("ready")
		before := n.Network(node.Net{"errno": int(unix.ENOTCONN)})["calls"]
		j.resume()
		n.Eventually("the copy has failed a few times", func() bool { return n.Network(nil)["calls"] > before+6 })
		n.Network(node.Net{"errno": 0})
		equal(n, "the status", j.wait(), 0)
		n.CheckHolds(n.BackingPath("results/d/result"), "1\n")
		leftNothing(n)
	})
}

func TestAHungOriginIsGivenUpAtTheTimeoutOrOnCtrlCAndTheOutputsAreKept(t *testing.T) {
	withEach(t, []string{"--timeout=2s", "--timeout=none"}, func(n *node.Node, timeout string) {
		j := start(n, stagedOut(n, `echo ready; read _; echo 1 >result`, timeout)...).await("ready")
		n.Network(node.Net{"stall": 1})
		j.resume()
		if timeout == "--timeout=none" {
			n.Eventually("the job gives up", func() bool {
				if !j.commandLives() { // An earlier one would go to the command.
					_ = j.cmd.Process.Signal(unix.SIGINT)
				}
				return strings.Contains(j.output(), "interrupted")
			})
		}
		j.await(`"result" was not staged out`)
		n.Network(node.Net{"stall": 0})
		equal(n, "the status", j.wait(), 1)
		rescue(n, 1)
		n.CheckHolds(n.BackingPath("results/result"), "1\n")
	})
}

func TestOutputsOutlastTheKillOfAnyProcess(t *testing.T) {
	withEach(t, bothScratches, func(n *node.Node, scratch string) {
		for _, victim := range []string{"run", "all", "supervise", "server", "daemon"} {
			j := start(n, stagedOut(n, `exec 3>result; echo `+victim+` >&3; echo ready; read _`, scratch)...).await("ready")
			output := n.Stagefs("clean", "--force").Stdout
			equal(n, "whether clean saw a live job's outputs in "+output, strings.Contains(output, "staging out"), false)
			j.kill(victim)
			if victim == "server" || victim == "daemon" {
				j.resume()
			}
			j.wait()
			if victim == "run" || victim == "all" {
				rescue(n, 1)
			}
			n.CheckHolds(n.BackingPath("results/result"), victim+"\n")
			leftNothing(n)
		}
	})
}

func TestAKillDuringACopyLeavesNoHalfFileOnTheOrigin(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Network(node.Net{"link_mbs": 4})
		j := start(n, stagedOut(n, `head -c 24M /dev/zero >large`)...)
		n.Eventually("the copy has begun", func() bool { return n.Network(nil)["write_bytes"] > 0 })
		j.kill("all")
		j.wait()
		equal(n, "whether half a file has its name", n.Exists(n.BackingPath("results/large")), false)
		n.Network(node.Net{"link_mbs": 0})
		rescue(n, 1)
		n.CheckLists(n.BackingPath("results"), "large")
	})
}
