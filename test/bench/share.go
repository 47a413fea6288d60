package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"github.com/prometheus/procfs"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

// manyNodes counts what jobs of 2, 8 and 32 nodes cost the origin with --share. All run on this machine,
// so their times would mean nothing.
func manyNodes(b *bench) {
	size := max(b.sized(256), 8) * node.MiB
	b.Put("model", size)
	what, small := "reading small files", "cat small/*/* >/dev/null"
	if b.pythonEnv != "" {
		defer b.bindPythonEnv("env")()
		what, small = "`import torch`", "env/bin/python -B -c 'import torch'"
	} else {
		b.putSmallDirs(b.sized(10))
	}
	b.settle()
	alone := b.startMembers(1, "--share=false")
	callsAlone := b.Cost("calls", func() { alone.run(small) })
	alone.end()

	b.row("Nodes", "Bytes from the origin for a model of "+amount(size), "Most served by one node, over its share",
		"Origin calls for "+what+", over one node's", "Most peers lost by one node", "CPU time for each GiB from a peer, both ends")
	for _, nodes := range []int{2, 8, 32} {
		job := b.startMembers(nodes)
		fetched := float64(b.Fetched(func() { job.run("cat model >/dev/null") })) / float64(size)
		served := job.figures(func(s control.ShareStatus) int64 { return s.ServedBytes })
		busiest := float64(slices.Max(served)) / (float64(size) * float64(nodes-1) / float64(nodes))
		cpu := ""
		if nodes == 2 {
			seconds := job.cpuForEachGiB()
			cpu = duration(seconds)
			b.atMost("CPU time for each GiB from a peer", seconds, 5, duration)
		}
		calls := float64(b.Cost("calls", func() { job.run(small) })) / float64(callsAlone)
		lost := slices.Max(job.figures(func(s control.ShareStatus) int64 { return int64(s.PeersLost) }))
		job.end()
		b.atMost(fmt.Sprint("Bytes from the origin for ", nodes, " nodes"), fetched, 1.25, times)
		b.atMost(fmt.Sprint("Most served by one of ", nodes, " nodes"), busiest, 3, times)
		b.atMost(fmt.Sprint("Origin calls for ", nodes, " nodes"), calls, 2, times)
		b.row(count(nodes), times(fetched), times(busiest), times(calls), count(int(lost)), cpu)
	}
}

// members is a running job with --share, whose tasks carry out lines of shell.
type members struct {
	*bench
	sharing node.Sharing
	tasks   []*exec.Cmd
	inputs  []io.WriteCloser
	outputs []*bufio.Reader
}

func (b *bench) startMembers(size int, flags ...string) *members {
	m := &members{bench: b, sharing: node.Sharing{Node: b.user, ID: fmt.Sprint("bench-", size), Size: size}}
	for rank := range size {
		task := m.sharing.Task(rank, `while read -r line; do sh -ec "$line" </dev/null; echo; done`,
			append([]string{b.Origin + ":static", "--quiet"}, flags...)...)
		task.Stderr = os.Stderr
		input, err := task.StdinPipe()
		b.Must(err)
		output, err := task.StdoutPipe()
		b.Must(err)
		b.Must(task.Start())
		m.tasks = append(m.tasks, task)
		m.inputs = append(m.inputs, input)
		m.outputs = append(m.outputs, bufio.NewReader(output))
	}
	m.run("true")
	b.Eventually("the nodes meet", func() bool {
		return size == 1 || slices.Min(m.figures(func(s control.ShareStatus) int64 { return int64(s.PeersMet) })) == int64(size-1)
	})
	return m
}

// run runs a line on every node at once.
func (m *members) run(line string) {
	m.Together(len(m.tasks), func(rank int) error { return m.runOn(rank, line) })
}

func (m *members) runOn(rank int, line string) error {
	if _, err := fmt.Fprintln(m.inputs[rank], line); err != nil {
		return err
	}
	_, err := m.outputs[rank].ReadString('\n')
	return err
}

func (m *members) figures(pick func(control.ShareStatus) int64) (figures []int64) {
	for rank := range m.tasks {
		var status control.Status
		m.Must(json.Unmarshal([]byte(m.user.Stagefs("status", "--json", "--cache-dir", m.sharing.Cache(rank)).Stdout), &status))
		figures = append(figures, pick(*status.Mounts[0].Share))
	}
	return figures
}

// cpuForEachGiB is what all servers spend while the first node reads the model again, over the bytes
// that it receives. That includes FUSE, the cache, and the reading of its own part from the origin.
func (m *members) cpuForEachGiB() float64 {
	received := func() int64 { return m.figures(func(s control.ShareStatus) int64 { return s.ReceivedBytes })[0] }
	bytesBefore, cpuBefore := received(), m.serversCPU()
	for range 4 {
		m.Must(m.runOn(0, "stagefs evict model >/dev/null; cat model >/dev/null"))
	}
	return (m.serversCPU() - cpuBefore) / float64(received()-bytesBefore) * (1 << 30)
}

func (m *members) serversCPU() float64 { return cpuSeconds(m.Node, node.Running("server")) }

func cpuSeconds(n *node.Node, pids []int) (seconds float64) {
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		n.Must(err)
		stat, err := process.Stat()
		n.Must(err)
		seconds += stat.CPUTime()
	}
	return seconds
}

func (m *members) end() {
	for _, input := range m.inputs {
		m.Must(input.Close())
	}
	for _, task := range m.tasks {
		m.Must(task.Wait())
	}
	m.WaitForNoProcesses()
	for rank := range m.tasks {
		m.Must(os.RemoveAll(m.sharing.Cache(rank)))
	}
}
