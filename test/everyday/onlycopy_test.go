package everyday

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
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

// rescue checks that kept outputs outlast clean, and that the next job on the node delivers them.
func rescue(n *node.Node, files int64) {
	n.T().Helper()
	n.WaitForNoProcesses()
	mentions(n, n.Stagefs("clean").Stdout, "Kept: ", "clean --force")
	kept := cacheStatus(n).Kept
	if len(kept) != 1 {
		n.T().Fatalf("status shows %+v as kept", kept)
	}
	equal(n, "the number of kept files", kept[0].Files, files)
	mentions(n, n.Stagefs(script(n, "true", "--scratch=1M")...).Stderr, "an earlier job left outputs")
	leftNothing(n)
}

func TestWhatAFullQuotaRefusesIsKeptWithAllThatCameAfterIt(t *testing.T) {
	withEach(t, []string{"at once", "late"}, func(n *node.Node, when string) {
		withOlder(n, "echo old | tee step-1.pt >latest; echo 1 >train.log")
		n.Network(node.Net{"write_errno": int(unix.EDQUOT), "fail_at": node.MiB, "late": map[string]int{"late": 1}[when]})
		text := `echo 1 >config; sleep 0.05; head -c 2M /dev/zero >step-2.pt; echo new >latest; rm step-1.pt; seq 30000 >>train.log`
		result := n.Try("stagefs", stagedOut(n, text, "--quiet")...)
		equal(n, "the status", result.Code, 1)
		mentions(n, result.Stderr, `"step-2.pt" was not staged out: disk quota exceeded`, `"latest" was not staged out`, `"step-1.pt" was removed by the job, but not`)
		equal(n, "the files", listing(n), "config:1 latest:old step-1.pt:old train.log:1 ")
		n.Network(node.Net{"write_errno": 0})
		rescue(n, 2)
		equal(n, "the files afterwards", listing(n), "config:1 latest:new step-1.pt:old step-2.pt: train.log:1 ")
	})
}

// Each of these was finished before the file that fails. What it speaks of was added to or rewritten after that.
func TestAMarkerStaysBehindWithTheDataThatAFullQuotaHoldsBack(t *testing.T) {
	const refused = `; sleep 0.05; head -c 2M /dev/zero >refused; `
	scripts := map[string]string{
		"a new directory":  `mkdir step-2; echo 1 >step-2/a; ln -s step-2 latest` + refused + `echo 1 >step-2/b`,
		"a rewritten file": `yes 1 | head -c 100K >model; echo 1 >done` + refused + `yes 2 | head -c 100K >model`,
	}
	withEach(t, slices.Collect(maps.Keys(scripts)), func(n *node.Node, name string) {
		withOlder(n, "echo old >model")
		n.Network(node.Net{"write_errno": int(unix.EDQUOT), "fail_at": node.MiB, "late": 1})
		equal(n, "the status", n.Try("stagefs", stagedOut(n, scripts[name])...).Code, 1)
		n.CheckLists(n.BackingPath("results"), "model")
		n.CheckHolds(n.BackingPath("results/model"), "old\n")
	})
}

func TestKeptOutputsCanBeSavedAndRemovedByHand(t *testing.T) {
	onNode(t, func(n *node.Node) {
		withOlder(n, "echo old >removed")
		n.Network(node.Net{"write_errno": int(unix.EDQUOT)})
		equal(n, "the status", n.Try("stagefs", stagedOut(n, `rm removed; mkdir d; echo 1 >d/result`)...).Code, 1)
		n.Network(node.Net{"write_errno": 0})
		command := regexp.MustCompile("`(cp .*?)`").FindStringSubmatch(n.Stagefs("status").Stdout)
		n.Sh("/", command[1])
		mentions(n, n.Stagefs("clean", "--force").Stdout, "did not finish staging out")
		equal(n, "the files", listing(n), "d/result:1 removed:old ")
		leftNothing(n)
	})
}

func TestAnOldCheckpointStaysOnAFullDestination(t *testing.T) {
	onNode(t, func(n *node.Node) {
		small := n.UserDir("small")
		n.Must(unix.Mount("small", small, "tmpfs", 0, "size=3m,mode=777"))
		result := n.Try("stagefs", stagedOut(n, `head -c 2M /dev/zero >1.pt; head -c 2M /dev/urandom >0.pt; rm 0.pt`, "--stage-out="+small)...)
		equal(n, "the first job's status", result.Code, 0)
		result = n.Try("stagefs", stagedOut(n, `head -c 2M /dev/urandom >2.pt; rm 1.pt`, "--stage-out="+small)...)
		equal(n, "the second job's status", result.Code, 1)
		n.CheckLists(small, "1.pt")
	})
}

func TestASaveThatMayBeCutShortNeverCostsTheLastGoodOne(t *testing.T) {
	const older = `mkdir last; for name in model.pt optimizer.pt step-1.pt last/shard; do yes old | head -c 1M >$name; done`
	const save = `save() { yes new | head -c $2 >$1; }; `
	const untouched = "last/shard:old model.pt:old optimizer.pt:old step-1.pt:old "
	for name, c := range map[string]struct{ text, want, said string }{
		"killed writer": {`save model.pt 1M; exec 3>optimizer.pt; echo half >&3; kill -9 $$`,
			".model.pt.partial:new .optimizer.pt.partial:half " + untouched, `"optimizer.pt" was left as it was`},
		"killed worker": {`save model.pt 500K; sleep 1.5; exit 1`, ".model.pt.partial:new " + untouched, `"model.pt" was left as it was`},
		"unnoticed": {`save model.pt 500K`,
			".model.pt.previous:old last/shard:old model.pt:new optimizer.pt:old step-1.pt:old ", `"model.pt" may be incomplete`},
		"new name":   {`rm step-1.pt; save step-2.pt 500K; kill -9 $$`, ".step-2.pt.partial:new " + untouched, `"step-1.pt" was removed by the job, but not`},
		"directory":  {`rm -r last; mkdir last; save last/shard 500K; kill -9 $$`, ".last.partial/shard:new " + untouched, `"last" was left as it was`},
		"broken zip": {`printf 'PK\3\4' >step-2.pt; sleep 1.5; exit 1`, ".step-2.pt.partial:PK\x03\x04 " + untouched, `"step-2.pt" was left as it was`},
		"left open": {`exec 3>step-2.pt; echo half >&3; sleep 0.2; mkdir other; sleep 1; exit 1`,
			".step-2.pt.partial:half last/shard:old model.pt:old optimizer.pt:old other: step-1.pt:old ", `"step-2.pt" was left as it was`},
		"exception": {`save model.pt 1500K; exit 1`,
			".model.pt.previous:old last/shard:old model.pt:new optimizer.pt:old step-1.pt:old ", `"model.pt" may be incomplete`},
		"renamed": {`save tmp 500K; sleep 0.05; mv tmp model.pt; kill -9 $$`,
			"last/shard:old model.pt:new optimizer.pt:old step-1.pt:old ", "staged out 1 file"},
		"closed before": {`save step-2.pt 1M; sleep 0.05; rm step-1.pt; kill -9 $$`,
			"last/shard:old model.pt:old optimizer.pt:old step-2.pt:new ", "staged out 1 file"},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				withOlder(n, older)
				mentions(n, n.Try("stagefs", stagedOut(n, save+c.text)...).Stderr, c.said)
				equal(n, "the files", listing(n), c.want)
				n.Stagefs(stagedOut(n, save+"rm -rf last other; mkdir last; for name in model.pt optimizer.pt step-2.pt last/shard; do save $name 2M; done; rm -f step-1.pt")...)
				equal(n, "the files after a good job", listing(n), "last/shard:new model.pt:new optimizer.pt:new step-2.pt:new ")
			})
		})
	}
}

func TestAKilledJobsDatabaseArrivesWithAllThatWasCommitted(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Need("sqlite3")
		withOlder(n, `sqlite3 db 'pragma journal_mode=wal; create table t(x)'`)
		n.Try("stagefs", stagedOut(n, `sqlite3 db 'insert into t values(zeroblob(1e6))' 'pragma wal_checkpoint(truncate)' 'insert into t values(2)' '.system kill -9 $PPID'`)...)
		equal(n, "the rows", n.Sh(n.BackingPath("results"), `sqlite3 db 'pragma integrity_check' 'select count(*) from t'`), "ok\n2\n")
	})
}

func TestADirectoryThatAKilledJobSwappedInReplacesTheOldOneWhole(t *testing.T) {
	bothRenames(t, func(n *node.Node) {
		withOlder(n, "mkdir cur; echo old | tee cur/model >cur/extra")
		n.Network(node.Net{"write_errno": int(unix.EDQUOT)})
		j := start(n, stagedOut(n, `mkdir tmp; echo new >tmp/model; sleep 0.05; rm -r cur; mv tmp cur; echo ready; read _`)...)
		j.await("ready").kill("all")
		j.wait()
		n.Network(node.Net{"write_errno": 0})
		rescue(n, 1)
		equal(n, "the files", listing(n), "cur/model:new ")
	})
}

func TestAMarkerThatTheJobRemovesFirstNeverStandsForHalfASave(t *testing.T) {
	const save = `save() { yes $2 | head -c 1M >$1; }; `
	onNode(t, func(n *node.Node) {
		withOlder(n, save+"save model 1; save optimizer 1; echo 1 >done")
		n.Try("stagefs", stagedOut(n, save+"rm done; save model 2; sleep 1.5; exit 1")...)
		equal(n, "the files after a failure", listing(n), ".model.partial:2 done:1 model:1 optimizer:1 ")
		j := start(n, stagedOut(n, save+"rm done; save model 3; sleep 1.5; echo paused; read _; save optimizer 3; echo 3 >done; read _")...).await("paused")
		equal(n, "the files during a save", listing(n), ".model.partial:2 done:1 model:1 optimizer:1 ")
		j.resume()
		arrives(n, "done", "3\n")
		equal(n, "the status", j.resume().wait(), 0)
		equal(n, "the files afterwards", listing(n), "done:3 model:3 optimizer:3 ")
	})
}

func TestASaveThatAnswersSIGTERMIsDelivered(t *testing.T) {
	onNode(t, func(n *node.Node) {
		withOlder(n, "echo 100 >last.pt")
		j := start(n, stagedOut(n, `trap 'echo 2 >last.pt; sleep 0.2; yes new | head -c 1M >step-2.pt; exit 143' TERM; echo ready; sleep 600 & wait`)...)
		equal(n, "the status", j.await("ready").signal(unix.SIGTERM).wait(), 143)
		equal(n, "the files", listing(n), "last.pt:2 step-2.pt:new ")
	})
}

func TestAKilledJobsOutputsReplaceNoNewerOnesAndBringNoRemovedOnesBack(t *testing.T) {
	onNode(t, func(n *node.Node) {
		j := start(n, stagedOut(n, `echo 1 >step-1; read _; echo 1 | tee model.pt >only; mkdir done; echo ready; read _`)...)
		arrives(n, "step-1", "1\n")
		n.Eventually("the job has recorded that", func() bool {
			states, _ := filepath.Glob(n.Cache + "/mounts/*/stage-out.json")
			var state cachedir.OutputsState
			_ = json.Unmarshal(n.Read(states[0]), &state)
			return state.DeliveredBefore > unix.TimespecToNsec(n.Stat(n.BackingPath("results/step-1")).Mtim)
		})
		n.Network(node.Net{"write_errno": int(unix.EDQUOT)})
		j.resume().await("ready").kill("all")
		j.wait()
		n.Network(node.Net{"write_errno": 0})
		withOlder(n, "sleep 0.05; rm step-1; echo 2 >model.pt")
		mentions(n, n.Stagefs(stagedOut(n, "test -e only")...).Stderr, `"model.pt" was not staged out: the destination has a newer one`)
		equal(n, "the files", listing(n), "done: model.pt:2 only:1 ")
		equal(n, "what the job after that says", n.Stagefs(stagedOut(n, "true", "--quiet")...).Stderr, "")
		equal(n, "the number of kept files", cacheStatus(n).Kept[0].Files, 1)
	})
}

func TestAJobThatStartsAfreshDoesNotGetAKilledJobsOutputs(t *testing.T) {
	onNode(t, func(n *node.Node) {
		j := start(n, stagedOut(n, `exec 3>result; echo old >&3; echo ready; read _`)...)
		j.await("ready").kill("all")
		j.wait()
		n.Sh(n.Origin, "rm -r results")
		mentions(n, n.Stagefs(stagedOut(n, "true")...).Stderr, "the destination has been removed since")
		n.Stagefs(stagedOut(n, "test ! -e result")...)
		equal(n, "the number of kept files", cacheStatus(n).Kept[0].Files, 1)
	})
}

func TestAnOutageAtTheEndIsWaitedOut(t *testing.T) {
	onNode(t, func(n *node.Node) {
		j := start(n, stagedOut(n, `mkdir d; echo ready; read _; echo 1 >d/result`)...).await("ready")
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
		j := start(n, stagedOut(n, `exec 3>result; echo ready; read _; echo 1 >&3`, timeout)...).await("ready")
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
	withEach(t, bothForms, func(n *node.Node, form string) {
		for _, victim := range []string{"run", "all", "supervise", "server", "daemon"} {
			n.Sh(n.Backing, "rm -rf results")
			j := start(n, stagedOut(n, `exec 3>result; echo `+victim+` >&3; echo ready; read _`, form)...).await("ready")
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
