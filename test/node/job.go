package node

import (
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
)

// Transcript collects a program's output while it runs.
type Transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *Transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(data)
}

func (t *Transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// Job is a program in the background. A script pauses with `echo WORD; read _`.
type Job struct {
	Cmd    *exec.Cmd
	Input  io.Writer
	Output *Transcript

	n *Node
}

// NewJob is for a command whose caller connects its output. A test that fails shows that output.
func (n *Node) NewJob(cmd *exec.Cmd, input io.Writer) *Job {
	j := &Job{Cmd: cmd, Input: input, Output: &Transcript{}, n: n}
	n.t.Cleanup(func() {
		if n.t.Failed() {
			n.t.Logf("%q printed:\n%s", cmd.Args, j.Output)
		}
	})
	return j
}

// StartJob starts stagefs in a process group of its own, as a shell would.
func (n *Node) StartJob(args ...string) *Job {
	n.t.Helper()
	cmd := n.Command("stagefs", args...)
	cmd.SysProcAttr.Setpgid = true
	input, err := cmd.StdinPipe()
	n.Must(err)
	j := n.NewJob(cmd, input)
	cmd.Stdout = j.Output
	cmd.Stderr = j.Output
	n.Must(cmd.Start())
	return j
}

// Await returns once the job has printed a phrase.
func (j *Job) Await(phrase string) *Job {
	j.n.t.Helper()
	j.n.Eventually(fmt.Sprintf("the job prints %q", phrase), func() bool { return strings.Contains(j.Output.String(), phrase) })
	return j
}

// Send writes to the job's input.
func (j *Job) Send(text string) *Job {
	j.n.t.Helper()
	_, err := io.WriteString(j.Input, text)
	j.n.Must(err)
	return j
}

// PID is the job's first process.
func (j *Job) PID() int { return j.Cmd.Process.Pid }

// Wait returns the exit status, or -1 after a signal.
func (j *Job) Wait() int {
	_ = j.Cmd.Wait()
	return j.Cmd.ProcessState.ExitCode()
}

// Finish ends the script's pause, checks that the job succeeds, and returns all that it printed.
func (j *Job) Finish() string {
	j.n.t.Helper()
	_, _ = io.WriteString(j.Input, "\n") // A script without a pause may have ended.
	j.n.Must(j.Cmd.Wait())
	return j.Output.String()
}
