// Package neighbours tests jobs that share a node's cache, and must share nothing else.
package neighbours

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m) }

// What can start a job. Each changes to the plain user last.
var (
	asUser       = []string{"setpriv", fmt.Sprint("--reuid=", node.User), fmt.Sprint("--regid=", node.User), "--clear-groups"}
	inOtherGroup = []string{"setpriv", fmt.Sprint("--reuid=", node.User), fmt.Sprint("--regid=", node.OtherUser), "--clear-groups"}
)

func limited(limit string) []string { return append([]string{"prlimit", limit}, asUser...) }

// run prepares a job whose script starts in the cached origin.
func run(n *node.Node, starter []string, script string, flags ...string) *exec.Cmd {
	n.NeedRoot("a second user")
	words := slices.Concat(starter, []string{"stagefs", "run", n.Origin, "--quiet"}, flags,
		[]string{"--", "sh", "-ec", `cd "$STAGEFS_ROOT$0"; ` + script, n.Origin})
	return n.Command(words[0], words[1:]...)
}

// job is a shell under `stagefs run`, which waits for commands.
type job struct {
	n       *node.Node
	command *exec.Cmd
	input   io.WriteCloser
	output  *bufio.Scanner
}

// startJob returns once the shell runs. The first job of a test has the cache's daemon.
func startJob(n *node.Node, starter []string, flags ...string) *job {
	n.T().Helper()
	j := &job{n: n, command: run(n, starter, "exec sh", flags...)}
	j.command.Stderr = os.Stderr
	var err error
	j.input, err = j.command.StdinPipe()
	n.Must(err)
	output, err := j.command.StdoutPipe()
	n.Must(err)
	j.output = bufio.NewScanner(output)
	n.Must(j.command.Start())
	j.do("true")
	return j
}

// do has the job run a script that must succeed, and returns what it printed.
func (j *job) do(script string) string {
	j.n.T().Helper()
	_, err := fmt.Fprintf(j.input, "(set -e; %s) </dev/null; echo \"status $?\"\n", script)
	j.n.Must(err)
	var printed []string
	for j.output.Scan() {
		status, ended := strings.CutPrefix(j.output.Text(), "status ")
		if !ended {
			printed = append(printed, j.output.Text())
			continue
		}
		if status != "0" {
			j.n.T().Fatalf("%s: exit %s after %q", script, status, printed)
		}
		return strings.Join(printed, "\n")
	}
	j.n.T().Fatalf("the job ended during %s", script)
	return ""
}

func (j *job) processes() []int { return slices.Collect(maps.Keys(node.Family(j.command.Process.Pid))) }

func (j *job) finish() {
	j.n.T().Helper()
	j.n.Must(j.input.Close())
	j.n.Must(j.command.Wait())
}

// userStatus is the status of the plain user's cache, from outside every job.
func userStatus(n *node.Node) (status control.Status) {
	n.T().Helper()
	n.Must(json.Unmarshal([]byte(n.As(node.User).Stagefs("status", "--json").Stdout), &status))
	return status
}

// putText makes a file that the plain user may replace.
func putText(n *node.Node, name, text string) {
	n.PutBytes(name, []byte(text))
	n.Must(os.Chown(n.BackingPath(name), node.User, node.User))
}

func equal[T comparable](n *node.Node, what string, got, want T) {
	n.T().Helper()
	if got != want {
		n.T().Errorf("%s: got %#v, want %#v", what, got, want)
	}
}
