package jobs

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"stagefs/test/node"
)

// marker is sent to run alone after the signals under test. run forwards in order, so once
// the marker has arrived no duplicate is still on its way.
const marker = syscall.Signal(40)

// listen prints the signals it gets and the lines it reads, until the line "quit".
func listen([]string) error {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, marker)
	fmt.Println("listening, terminal:", term.IsTerminal(0))
	for input := lines(os.Stdin); ; {
		select {
		case got := <-signals:
			fmt.Printf("<%v>\n", got)
		case line, more := <-input:
			if !more || line == "quit" {
				return nil
			}
			fmt.Println("read", strings.ToUpper(line))
		}
	}
}

// testProgram copies this binary to where any user can run it as one of its children.
func testProgram(n *node.Node, child string) string {
	dir := n.UserDir("programs")
	n.Must(os.WriteFile(filepath.Join(dir, "node-child-"+child), n.Read("/proc/self/exe"), 0o755))
	n.Must(os.Setenv("PATH", dir+":"+os.Getenv("PATH")))
	return "node-child-" + child
}

func lines(r io.Reader) <-chan string {
	all := make(chan string)
	go func() {
		defer close(all)
		for scanner := bufio.NewScanner(r); scanner.Scan(); {
			all <- scanner.Text()
		}
	}()
	return all
}

func eachSignalArrivesOnce(t *testing.T, wrapper []string, send func(run int, number unix.Signal)) {
	onNode(t, func(n *node.Node) {
		j := n.StartJob(append(append([]string{"run", n.Origin, "--"}, wrapper...), testProgram(n, "listen"))...).Await("listening")
		n.Must(unix.Kill(j.PID(), marker))
		j.Await("<signal 40>")
		signals := []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTERM}
		for _, number := range signals {
			send(j.PID(), number)
			j.Await(fmt.Sprintf("<%v>", number))
		}
		n.Must(unix.Kill(j.PID(), marker))
		n.Eventually("the marker arrives", func() bool { return strings.Count(j.Output.String(), "<signal 40>") == 2 })
		equal(n, "status", j.Send("quit\n").Wait(), 0)
		for _, number := range signals {
			equal(n, number.String(), strings.Count(j.Output.String(), fmt.Sprintf("<%v>", number)), 1)
		}
		leftNothing(n)
	})
}

func TestASignalToRunIsForwarded(t *testing.T) {
	eachSignalArrivesOnce(t, nil, func(run int, number unix.Signal) { _ = unix.Kill(run, number) })
}

func TestASignalToTheProcessGroupArrivesOnce(t *testing.T) {
	eachSignalArrivesOnce(t, nil, func(run int, number unix.Signal) { _ = unix.Kill(-run, number) })
}

func TestASignalToTheProcessGroupReachesACommandThatLeftIt(t *testing.T) {
	eachSignalArrivesOnce(t, []string{"setsid"}, func(run int, number unix.Signal) { _ = unix.Kill(-run, number) })
}

func TestASignalToEveryProcessArrivesOnce(t *testing.T) {
	eachSignalArrivesOnce(t, nil, func(run int, number unix.Signal) {
		for pid, line := range node.Processes() {
			asksForStacks := number == unix.SIGQUIT && (strings.HasPrefix(line, "stagefs daemon") || strings.HasPrefix(line, "stagefs server"))
			if pid != run && !asksForStacks {
				_ = unix.Kill(pid, number)
			}
		}
		// Last, because the witness waits only a moment for its copy, and we may lose the processor for longer.
		_ = unix.Kill(run, number)
	})
}

func TestASignalArrivesOnceAfterTheWitnessHasBeenSlow(t *testing.T) {
	onNode(t, func(n *node.Node) {
		j := n.StartJob("run", n.Origin, "--", testProgram(n, "listen")).Await("listening")
		witness := process(n, "signal witness")
		n.Must(unix.Kill(witness, unix.SIGSTOP))
		n.Must(unix.Kill(j.PID(), unix.SIGHUP))
		j.Await("<hangup>")
		n.Must(unix.Kill(witness, unix.SIGCONT))

		n.Must(unix.Kill(-j.PID(), unix.SIGUSR1))
		j.Await("<user defined signal 1>")
		n.Must(unix.Kill(j.PID(), marker))
		equal(n, "status", j.Await("<signal 40>").Send("quit\n").Wait(), 0)
		equal(n, "arrivals", strings.Count(j.Output.String(), "<user defined signal 1>"), 1)
	})
}

func TestAJobSavesItsCheckpointAfterEveryProcessGetsSIGTERM(t *testing.T) {
	onNode(t, func(n *node.Node) {
		j := n.StartJob(script(n, `trap 'echo saved >"$TMPDIR/t"; cp "$TMPDIR/t" "$1/last.pt"; exit 3' TERM
			echo ready; while :; do sleep 0.05 || :; done`, n.Origin, "--scratch=4M")...).Await("ready")
		for pid := range node.Processes() {
			_ = unix.Kill(pid, unix.SIGTERM)
		}
		equal(n, "status", j.Wait(), 3)
		equal(n, "checkpoint", string(n.Read(n.Backing+"/last.pt")), "saved\n")
		leftNothing(n)
	})
}

// startShell starts an interactive shell on a new terminal.
func startShell(n *node.Node) *node.Job {
	master := n.Open("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY)
	n.Must(unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	n.Must(err)
	terminal := n.Open(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY)
	cmd := n.Command("bash", "--norc", "--noediting", "-i")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	n.Must(cmd.Start())
	j := n.NewJob(cmd, master)
	go func() { _, _ = io.Copy(j.Output, master) }()
	return j
}

func TestTheTerminalInterruptsStopsAndResumesTheCommand(t *testing.T) {
	onNode(t, func(n *node.Node) {
		program := testProgram(n, "listen")
		shell := startShell(n).Send("stagefs run origin -- " + program + "\n").Await("terminal: true")
		shell.Send("one\n").Await("read ONE")
		shell.Send("\x03").Await("<interrupt>")
		n.Must(unix.Kill(process(n, "stagefs run"), marker))
		shell.Await("<signal 40>")
		equal(n, "interrupts", strings.Count(shell.Output.String(), "<interrupt>"), 1)

		shell.Send("\x1a").Await("Stopped")
		command := process(n, program)
		n.Eventually("the command stops", func() bool {
			return strings.Contains(string(n.Read(fmt.Sprint("/proc/", command, "/status"))), "T (stopped)")
		})
		shell.Send("fg; echo status $?\ntwo\n").Await("read TWO")
		shell.Send("quit\n").Await("status 0").Send("exit\n").Wait()
		leftNothing(n)
	})
}

func TestAnInteractiveShellUnderRunHasJobControlAndGivesTheTerminalBack(t *testing.T) {
	onNode(t, func(n *node.Node) {
		shell := startShell(n).Send("PS1=inner: stagefs run origin -- bash --norc --noediting -i; echo status $?\n")
		process(n, "stagefs supervise")
		shell.Send("echo $((6 * 7)); sleep 600\n").Await("42")
		process(n, "sleep 600")
		shell.Send("\x1a").Await("Stopped").Send("kill -KILL %1; wait; disown -a; exit 4\n").Await("status 4")
		shell.Send("echo $((7 * 8)); exit\n").Await("56").Wait()
		leftNothing(n)
	})
}
