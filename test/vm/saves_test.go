//go:build vm

package vm

import (
	"bufio"
	"io"
	"strings"
	"syscall"
	"testing"
)

// paused starts a script of the owner's, and returns when it has printed a line. Its `read` then
// waits for resume, which also waits for the script to succeed.
func (g *guest) paused(script string) (resume func()) {
	g.Helper()
	command := g.command(owner, "sh", "-ec", script)
	var complaints strings.Builder
	command.Stderr = &complaints
	input, err := command.StdinPipe()
	g.must(err)
	output, err := command.StdoutPipe()
	g.must(err)
	g.must(command.Start())
	if !bufio.NewScanner(output).Scan() {
		g.Fatalf("%s: %v\n%s", script, command.Wait(), &complaints)
	}
	return func() {
		g.Helper()
		_, err := io.WriteString(input, "\n")
		g.must(err)
		if err := command.Wait(); err != nil {
			g.Fatalf("%s: %v\n%s", script, err, &complaints)
		}
	}
}

// Go opens every file with O_CLOEXEC, so the child's exec sends FLUSH while it holds its lock in /proc.
func TestAProgramCanStartAnotherWhileItsSaveIsOpen(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(owner, "echo old > $TRUTH/model.pt; stagefs mount $ORIGIN $MOUNT")
		g.sh(owner, "%s=$MOUNT/model.pt suite.test", saveVariable)
		g.expect(owner, "cat $TRUTH/model.pt", "before and after")
		g.expectNoLeftovers()
	})
}

func TestAnOpenSaveAndItsLockOutliveATakeover(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(owner, "echo old > $TRUTH/model.pt; touch $TRUTH/lock; stagefs mount $ORIGIN $MOUNT")
		const lock = lockVariable + "=1 suite.test <&4"
		const tryLock = "exec 4<> $ORIGIN/lock; " + lock + " 2>/dev/null && echo free || echo held"
		resume := g.paused("exec 4<> $MOUNT/lock; " + lock + "; exec 3> $MOUNT/model.pt; echo first >&3; echo saving; read _; echo second >&3")
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			g.replace(signal, g.serverPID)
			g.expect(owner, "cat $TRUTH/model.pt $MOUNT/model.pt; "+tryLock, "old\nfirst\nheld")
		}
		resume()
		g.expectNoLeftovers()
		g.expect(owner, "cat $TRUTH/model.pt", "first\nsecond")
		g.eventually("the lock is free", func() bool { return g.sh(owner, "%s", tryLock) == "free" })
	})
}

func TestOnlyAFailedJobKeepsTheCheckpointThatItReplaced(t *testing.T) {
	overNFS(t, func(g *guest) {
		const save = `stagefs run $ORIGIN -- sh -c 'echo $0 | dd of=$ORIGIN/model.pt; exit $1' `
		g.sh(owner, "echo old > $TRUTH/model.pt; "+save+"good 0")
		g.expectNoLeftovers()
		summary, _ := g.try(owner, save+"ha 1")
		g.expect(owner, "cat $TRUTH/model.pt $TRUTH/.model.pt.previous", "ha\ngood")
		if !strings.Contains(summary, ".model.pt.previous") {
			g.Errorf("the summary is: %s", summary)
		}
	})
}

// The NFS client takes the writes into its own memory, and learns of the full disk only later.
func TestARenameFailsIfTheServerHadNoRoomForItsSource(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(owner, "echo old > $TRUTH/model.pt; stagefs mount $ORIGIN $MOUNT")
		defer g.leaveTwoMiB()()
		g.sh(owner, "cd $MOUNT; exec 3> next; dd if=/dev/zero bs=1M count=8 >&3 || :; mv next model.pt || :")
		g.expect(owner, "head -c 10 $TRUTH/model.pt", "old")
	})
}
