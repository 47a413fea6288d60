package main

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

const (
	linkMBs         = 400
	shards          = 4
	smallFilesInDir = 100
)

// network is the simulated origin, and instant turns its delays off while a section sets up.
var (
	network = node.Net{"rtt_us": 1000, "stream_mbs": 100, "link_mbs": linkMBs, "attr_ms": 3000}
	instant = node.Net{"rtt_us": 0, "stream_mbs": 0, "link_mbs": 0}
)

// bench is one section's node, and what it has measured.
type bench struct {
	*node.Node
	results
	user   *node.Node
	worker string // a copy of this program that any user, and `stagefs run`, can start
	settings
}

// settings come from the command line.
type settings struct {
	fraction  float64
	pythonEnv string   // has PyTorch; empty if there is none
	jobs      []string // the parts of the section of that name
	out       string   // the directory whose pages get the figures; empty for none
}

func newBench(t node.T, s settings) *bench {
	n := node.New(t)
	n.StartOrigin(network)
	b := &bench{Node: n, user: n.As(node.User), worker: filepath.Join(n.Root, workerName), settings: s}
	n.Must(os.WriteFile(b.worker, n.Read("/proc/self/exe"), 0o755))
	return b
}

// clear gives the section's space back before the next one starts.
func (b *bench) clear() {
	b.WaitForNoProcesses()
	b.StopOrigin()
	b.Must(os.RemoveAll(b.Backing))
	b.Must(os.RemoveAll(b.Disk))
	unix.Sync()
}

// sized is a count or a size at this run's scale.
func (b *bench) sized(full int) int {
	return max(int(float64(full)*b.fraction), 1)
}

// putBig and putSmall make what test/workload reads. They return its size in bytes and in files.
func (b *bench) putBig() int {
	b.Dataset("big", shards, b.shardSize())
	return shards * b.shardSize()
}

func (b *bench) shardSize() int { return b.sized(128) * node.MiB }

func (b *bench) putSmall() int { return b.putSmallDirs(b.sized(40)) }

func (b *bench) putSmallDirs(dirs int) int {
	for dir := range dirs {
		b.Dataset("small/"+strconv.Itoa(dir), smallFilesInDir, 32*node.KiB)
	}
	return dirs * smallFilesInDir
}

// settle keeps the writing of a dataset out of the times that follow.
func (b *bench) settle() {
	unix.Sync()
	b.Settle()
}

// unmountAndEmpty leaves the node as it was before its first mount.
func (b *bench) unmountAndEmpty(as *node.Node) {
	as.Unmount()
	b.emptyCache()
}

func (b *bench) emptyCache() {
	b.WaitForNoProcesses()
	b.Must(os.RemoveAll(b.Cache))
	unix.Sync()
}

// dropPages makes the next read of these directories come from a disk. Metadata stays in memory.
func (b *bench) dropPages(as *node.Node, dirs ...string) {
	unix.Sync()
	for _, dir := range dirs {
		seconds(as, b.worker, "drop", dir)
	}
}

// seconds runs a program that times itself.
func seconds(as *node.Node, program string, args ...string) float64 {
	took, err := strconv.ParseFloat(strings.TrimSpace(as.Exec(program, args...).Stdout), 64)
	as.Must(err)
	return took
}

func workload(as *node.Node, pattern, dir string) float64 {
	return seconds(as, "workload", pattern, dir)
}

func timed(work func()) float64 {
	began := time.Now()
	work()
	return time.Since(began).Seconds()
}

// repeat is the median of three runs or more, over a second at least. Runs so long that their noise
// hardly matters are fewer: none starts once six seconds have been measured.
func repeat(run func() float64) float64 {
	var runs []float64
	total, began := 0.0, time.Now()
	for total < 6 && (len(runs) < 3 || time.Since(began) < time.Second) {
		runs = append(runs, run())
		total += runs[len(runs)-1]
	}
	return median(runs)
}

// pair is the median time of a subject and of its reference, and the median of their ratios.
type pair struct{ subject, reference, ratio float64 }

// compare runs the two in turns, so that a change in the machine's speed falls on both.
func compare(subject, reference func() float64) pair {
	var subjects, references, ratios []float64
	repeat(func() float64 {
		s, r := subject(), reference()
		subjects, references, ratios = append(subjects, s), append(references, r), append(ratios, s/r)
		return min(s+r, max(s, 2)) // A slow reference does not cost the subject its three runs.
	})
	return pair{median(subjects), median(references), median(ratios)}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
