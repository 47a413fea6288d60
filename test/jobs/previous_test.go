package jobs

import (
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

const (
	modelName    = "model.pt"
	previousName = ".model.pt.previous"
)

// withOldModel runs a test on an origin whose model.pt says "old".
func withOldModel(t *testing.T, body func(n *node.Node)) {
	t.Helper()
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "printf old > model.pt")
		body(n)
	})
}

// inOrigin is script for a text that starts in the origin. Its `save TEXT FILE` is published when it returns.
func inOrigin(n *node.Node, text string, flags ...string) []string {
	const preamble = `cd "$STAGEFS_ROOT$1"; save() { printf %s "$1" | dd of="$2" status=none; }; `
	return script(n, preamble+text, append([]string{n.Origin}, flags...)...)
}

func TestAReplacedCheckpointGoesAfterAMinuteEvenIfTheJobFailsLater(t *testing.T) {
	withOldModel(t, func(n *node.Node) {
		j := n.StartJob(inOrigin(n, "save new model.pt; echo saved; read _; exit 1")...).Await("saved")
		saved := time.Now()
		n.Within(time.Minute+node.Patience, "the previous file goes", func() bool { return !n.Exists(n.BackingPath(previousName)) })
		equal(n, "it stayed for most of a minute", time.Since(saved) > 45*time.Second, true)
		equal(n, "status", j.Send("\n").Wait(), 1)
		equal(n, "the summary names it", strings.Contains(j.Output.String(), previousName), false)
	})
}

func TestAJobThatFailsAfterASaveKeepsThePreviousFileAndSaysHowToRestoreIt(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		const name = `it's $(a) "model".pt`
		n.Must(os.Setenv("NAME", name))
		for _, ending := range []string{"exit 1", "kill -KILL $$"} {
			for _, quiet := range []string{"--quiet=false", "--quiet"} {
				n.Sh(n.Backing, `printf old > "$NAME"`)
				summary := n.Try("stagefs", inOrigin(n, `save half "$NAME"; `+ending, form, quiet)...).Stderr
				n.CheckHolds(n.BackingPath(name), "half")
				n.CheckHolds(n.BackingPath("."+name+".previous"), "old")
				mentions(n, summary, "the job failed")

				_, command, _ := strings.Cut(summary, "before it: ")
				command, _, _ = strings.Cut(command, "\n")
				n.Sh("/", command)
				n.CheckHolds(n.BackingPath(name), "old")
				n.CheckLists(n.Backing, name)
			}
		}
	})
}

func TestASignalDuringASaveKeepsThePreviousFileEvenIfTheJobSucceeds(t *testing.T) {
	withOldModel(t, func(n *node.Node) {
		const handler = `trap 'exit 0' INT TERM HUP USR1 USR2 ALRM XCPU; exec 3> model.pt; printf half >&3; echo saving; read _`
		for i, signal := range []unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGXCPU} {
			j := n.StartJob(inOrigin(n, handler)...).Await("saving")
			target := j.PID()
			if i%2 == 0 {
				target = -target // The whole group, as Ctrl-C does it.
			}
			n.Must(unix.Kill(target, signal))
			equal(n, "status after "+signal.String(), j.Wait(), 0)
			mentions(n, j.Output.String(), "got a signal", previousName)
			n.CheckHolds(n.BackingPath(previousName), "old")
			n.Must(os.Rename(n.BackingPath(previousName), n.BackingPath(modelName)))
		}
	})
}

func TestAJobThatSucceedsLeavesNoPreviousFile(t *testing.T) {
	withOldModel(t, func(n *node.Node) {
		summary := n.Stagefs(inOrigin(n, "save one model.pt; save two model.pt; printf three > model.pt")...).Stderr
		equal(n, "the summary names one", strings.Contains(summary, "previous"), false)
		n.CheckLists(n.Backing, modelName)
		n.CheckHolds(n.BackingPath(modelName), "three")

		// A resized window and `fg` interrupt nobody.
		j := n.StartJob(inOrigin(n, `trap 'echo resized' WINCH; exec 3> model.pt; printf new >&3; echo saving; until read _; do :; done`)...)
		n.Must(unix.Kill(j.Await("saving").PID(), unix.SIGCONT))
		n.Must(unix.Kill(j.PID(), unix.SIGWINCH))
		equal(n, "status", j.Await("resized").Send("\n").Wait(), 0)
		n.CheckLists(n.Backing, modelName)
	})
}

func TestOnlyTheFileThatTheLastSaveReplacedIsKept(t *testing.T) {
	withOldModel(t, func(n *node.Node) {
		n.Try("stagefs", inOrigin(n, "save one model.pt; save two model.pt; save half model.pt; save first new.pt; exit 1")...)
		n.CheckLists(n.Backing, previousName, modelName, "new.pt")
		n.CheckHolds(n.BackingPath(previousName), "two")
	})
}

func TestTheLastGoodCheckpointOutlivesTwoJobsThatAreCutShortAndGoesWithAGoodOne(t *testing.T) {
	withOldModel(t, func(n *node.Node) {
		for _, text := range []string{"half", "''", "third"} {
			mentions(n, n.Try("stagefs", inOrigin(n, "save "+text+" model.pt; exit 1")...).Stderr, previousName)
			n.CheckLists(n.Backing, previousName, modelName)
			n.CheckHolds(n.BackingPath(previousName), "old")
		}
		n.Sh(n.Backing, "cp model.pt $1.2; cp model.pt $1.3", previousName)
		n.Stagefs(inOrigin(n, "save whole model.pt")...)
		n.CheckLists(n.Backing, modelName)
	})
}

func TestACheckpointThatAJobResumedFromBecomesThePreviousFile(t *testing.T) {
	withOldModel(t, func(n *node.Node) {
		n.Try("stagefs", inOrigin(n, "save good model.pt; exit 99")...)
		n.Try("stagefs", inOrigin(n, "cat model.pt; save ha model.pt; exit 1")...)
		n.CheckLists(n.Backing, previousName, modelName)
		n.CheckHolds(n.BackingPath(previousName), "good")
	})
}

func TestAPreviousFileThatAnEarlierJobKeptGoesWithItsName(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir tree; for name in removed moved overwritten; do echo half > $name.pt; echo $name > .$name.pt.previous; done; "+
			"cp removed.pt .removed.pt.previous tree; echo older > tree/.removed.pt.previous.2")
		n.Stagefs(inOrigin(n, "set -e; rm removed.pt; rm -r tree; mv moved.pt best.pt; echo new > next; mv next overwritten.pt")...)
		n.CheckLists(n.Backing, ".best.pt.previous", "best.pt", "overwritten.pt")
		n.CheckHolds(n.BackingPath(".best.pt.previous"), "moved\n")
	})
}

func TestASaveThatWasClosedWellBeforeASignalOrAFailureKeepsNoPreviousFile(t *testing.T) {
	for name, ending := range map[string]func(*node.Job){
		"signal":  func(j *node.Job) { _ = unix.Kill(j.PID(), unix.SIGTERM) },
		"failure": func(j *node.Job) { j.Send("\n") },
	} {
		t.Run(name, func(t *testing.T) {
			withOldModel(t, func(n *node.Node) {
				j := n.StartJob(inOrigin(n, "save new model.pt; sleep 2.2; echo later; read _; exit 1")...).Await("later")
				ending(j)
				equal(n, "the job failed", j.Wait() != 0, true)
				equal(n, "the summary names it", strings.Contains(j.Output.String(), previousName), false)
				n.CheckLists(n.Backing, modelName)
			})
		})
	}
}

func TestAGoodJobWhoseServerIsHeldUpAtItsEndKeepsNoPreviousFile(t *testing.T) {
	withOldModel(t, func(n *node.Node) {
		j := n.StartJob(inOrigin(n, "save new model.pt; cd /; echo saved; read _", "--quiet")...).Await("saved")
		resume := n.Suspend(node.Running("server")...)
		j.Send("\n")
		time.Sleep(time.Second) // Nothing shows that run has tried the server.
		resume()
		equal(n, "status", j.Wait(), 0)
		equal(n, "it is told of one", strings.Contains(j.Output.String(), previousName), false)
		n.CheckLists(n.Backing, modelName)
	})
}

func TestAJobLeavesAloneThePreviousFileInADirectoryThatTookItsOwnsName(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir run; printf old > run/model.pt")
		j := n.StartJob(inOrigin(n, "cd run; save new model.pt; echo saved; read _")...).Await("saved")
		n.Sh(n.Origin, "mv run run.old; mkdir run; printf theirs > run/$1", previousName)
		equal(n, "status", j.Send("\n").Wait(), 0)
		n.CheckHolds(n.BackingPath("run/"+previousName), "theirs")
	})
}

func TestAPreviousFileIsNotListedAndDoesNotKeepItsDirectory(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir step; printf old > step/model.pt")
		result := n.Stagefs(inOrigin(n, `save new step/model.pt; ls -A step; ls -A "`+n.Backing+`/step"; rm step/model.pt; rmdir step`)...)
		equal(n, "the listings of the mount and the origin", strings.Join(strings.Fields(result.Stdout), " "), modelName+" "+previousName+" "+modelName)
		n.CheckLists(n.Backing)
	})
}

func TestAPreviousFileFollowsTheRenameOfItsDirectory(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir -p a/step; printf old > a/step/model.pt")
		n.Stagefs(inOrigin(n, "save good a/step/model.pt; mv a b")...)
		n.CheckLists(n.BackingPath("b/step"), modelName)
		summary := n.Try("stagefs", inOrigin(n, "save half b/step/model.pt; mv b c; exit 1")...).Stderr
		mentions(n, summary, "mv "+n.Origin+"/c/step/"+previousName+" "+n.Origin+"/c/step/"+modelName)
		n.CheckHolds(n.BackingPath("c/step/"+previousName), "good")
	})
}

func TestAPreviousFileGivesWayWhenTheOriginIsFull(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Must(unix.Mount("quota", n.Backing, "tmpfs", 0, "size=10M,mode=777"))
		n.StartOrigin(nil)
		n.Sh(n.Backing, "head -c 4M /dev/urandom > model.pt")
		n.Stagefs(inOrigin(n, "for name in model.pt results.csv; do dd if=/dev/urandom of=$name bs=1M count=4 iflag=fullblock; done")...)
		n.CheckLists(n.Backing, modelName, "results.csv")
		equal(n, "size", n.Stat(n.BackingPath("results.csv")).Size, 4*node.MiB)
	})
}

func TestAMountOutsideRunKeepsNoPreviousFile(t *testing.T) {
	withOldModel(t, func(n *node.Node) {
		n.Mount().Sh(n.Mnt, "printf new | dd of=model.pt")
		n.CheckLists(n.Backing, modelName)
	})
}
