// Package load drives loadgen, a job that checks every answer it gets while a test makes faults.
// It is a process of its own, so that it can run as another user or inside `stagefs run`.
package load

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"stagefs/test/node"
)

// Readers selects the actors that change nothing.
const Readers = "-only=reader,seeker,mapper,lister"

// Job is a running loadgen.
type Job struct {
	t       node.T
	command *exec.Cmd
	input   io.WriteCloser
	output  *bufio.Scanner
	errors  *os.File
}

// Start runs a command that is or leads to loadgen, and returns once every actor is at work.
func Start(t node.T, command *exec.Cmd) *Job {
	t.Helper()
	job := &Job{t: t, command: command}
	var err error
	job.errors, err = os.CreateTemp("", "loadgen")
	job.must(err)
	job.must(os.Remove(job.errors.Name()))
	command.Stderr = job.errors
	job.input, err = command.StdinPipe()
	job.must(err)
	output, err := command.StdoutPipe()
	job.must(err)
	job.output = bufio.NewScanner(output)
	job.must(command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = job.errors.Close()
	})
	job.Progress()
	return job
}

// Progress waits until every actor has finished the step that it was in, and returns the steps so far.
func (j *Job) Progress() int {
	j.t.Helper()
	_, _ = io.WriteString(j.input, "\n")
	if !j.output.Scan() {
		j.t.Fatalf("the job died: %s", j.stderr())
	}
	steps, err := strconv.Atoi(j.output.Text())
	j.must(err)
	return steps
}

// PID is the process that the job was started as.
func (j *Job) PID() int { return j.command.Process.Pid }

// Finish lets the job make its last checks, and fails the test unless it exits 0.
func (j *Job) Finish() {
	j.t.Helper()
	j.must(j.input.Close())
	if err := j.command.Wait(); err != nil {
		j.t.Fatalf("the job ended with %v: %s", err, j.stderr())
	}
}

func (j *Job) stderr() string {
	text, _ := io.ReadAll(io.NewSectionReader(j.errors, 0, node.MiB))
	return strings.TrimSpace(string(text))
}

func (j *Job) must(err error) {
	j.t.Helper()
	if err != nil {
		j.t.Fatalf("%v", err)
	}
}
