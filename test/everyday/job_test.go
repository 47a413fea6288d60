package everyday

import (
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// onNode runs body as a plain user, with a /tmp of its own for the jobs' root directories.
func onNode(t *testing.T, body func(n *node.Node)) {
	t.Helper()
	node.Run(t, func(n *node.Node) {
		n.Must(unix.Mount("tmp", "/tmp", "tmpfs", 0, "mode=1777"))
		body(n.As(node.User))
	})
}

// withEach is onNode once for each flag of run.
func withEach(t *testing.T, flags []string, body func(n *node.Node, flag string)) {
	for _, flag := range flags {
		t.Run(strings.TrimPrefix(flag, "--"), func(t *testing.T) { onNode(t, func(n *node.Node) { body(n, flag) }) })
	}
}

var bothForms = []string{"--no-namespace=false", "--no-namespace"}

// script is the arguments of stagefs for a job that is a shell script, with the origin as $1.
func script(n *node.Node, text string, words ...string) []string {
	return slices.Concat([]string{"run"}, words, []string{"--", "sh", "-ec", text, "sh", n.Origin})
}

func equal[T comparable](n *node.Node, what string, got, want T) {
	if got != want {
		n.T().Helper()
		n.T().Errorf("%s is %#v, and should be %#v", what, got, want)
	}
}

func mentions(n *node.Node, text string, phrases ...string) {
	missing := slices.DeleteFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
	if len(missing) > 0 {
		n.T().Helper()
		n.T().Errorf("%q is missing from:\n%s", missing, text)
	}
}

// leftNothing checks that the jobs have left no process, scratch or root directory.
func leftNothing(n *node.Node) {
	n.T().Helper()
	n.WaitForNoProcesses()
	scratches, _ := filepath.Glob(n.Cache + "/mounts/*")
	roots, _ := filepath.Glob("/tmp/stagefs*")
	equal(n, "what is left", strings.Join(append(scratches, roots...), " "), "")
}

// job is a run in the background. Its script pauses with `echo WORD; read _`.
type job struct {
	n     *node.Node
	cmd   *exec.Cmd
	input io.Writer
	log   string
}

func start(n *node.Node, args ...string) *job {
	n.T().Helper()
	log, err := os.CreateTemp(n.Root, "job")
	n.Must(err)
	defer log.Close()
	j := &job{n: n, cmd: n.Command("stagefs", args...), log: log.Name()}
	j.cmd.Stdout = log
	j.cmd.Stderr = log
	j.input, err = j.cmd.StdinPipe()
	n.Must(err)
	n.Must(j.cmd.Start())
	n.T().Cleanup(func() {
		if n.T().Failed() {
			n.T().Logf("the job's output:\n%s", j.output())
		}
	})
	return j
}

func (j *job) output() string { return string(j.n.Read(j.log)) }

func (j *job) await(phrase string) *job {
	j.n.T().Helper()
	j.n.Eventually("the job prints "+phrase, func() bool { return strings.Contains(j.output(), phrase) })
	return j
}

func (j *job) resume() *job {
	_, err := io.WriteString(j.input, "\n")
	j.n.Must(err)
	return j
}

func (j *job) signal(number unix.Signal) *job {
	j.n.Must(j.cmd.Process.Signal(number))
	return j
}

// wait returns the exit status, or -1 after a signal.
func (j *job) wait() int {
	_ = j.cmd.Wait()
	return j.cmd.ProcessState.ExitCode()
}

// kill sends SIGKILL to the job's process with that word after "stagefs", or to all of them.
func (j *job) kill(which string) {
	j.n.T().Helper()
	family := node.Family(j.cmd.Process.Pid)
	if which == "all" {
		j.n.KillAll(family)
		return
	}
	for pid, line := range family {
		if words := strings.Fields(line); len(words) > 1 && words[1] == which {
			j.n.Must(unix.Kill(pid, unix.SIGKILL))
			return
		}
	}
	j.n.T().Fatalf("the job has no %s: %v", which, family)
}

func (j *job) commandLives() bool {
	lines := slices.Collect(maps.Values(node.Family(j.cmd.Process.Pid)))
	return slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "sh ") })
}
