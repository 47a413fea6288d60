package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// job is a command that reads below a directory.
type job struct {
	title   string
	command func(top string) []string
	imports bool // it is the one that a trace and an image are for
	targets []jobTarget
}

// jobTarget is the most that one way of running a job may cost, as a multiple of another.
type jobTarget struct {
	figure             figure
	subject, reference way
	most               float64
}

// way is how a job gets at its files.
type way string

const (
	onOrigin    way = "Origin"
	rcloneFirst way = "rclone, first job"
	rcloneNext  way = "rclone, next job"
	fromImage   way = "SquashFS image, copied first"
	firstJob    way = "stagefs, first job"
	tracedJob   way = "stagefs, new node with a trace"
	nextJob     way = "stagefs, next job"
	onLocalDisk way = "Local disk"
)

// ways has the order of the tables, and the colours of the chart.
var ways = []struct {
	way    way
	colour string
}{
	{onOrigin, "#8c959f"}, {rcloneFirst, "#d4a72c"}, {rcloneNext, "#d4a72c"}, {fromImage, "#a475f9"}, {firstJob, "#54aeff"},
	{tracedJob, "#54aeff"}, {nextJob, "#0969da"}, {onLocalDisk, "#57606a"},
}

type figure string

const (
	jobTime  figure = "time"
	jobBytes figure = "bytes"
	jobCalls figure = "calls"
)

// cost is the median of each figure over a job's runs.
type cost map[figure]float64

// jobs times whole jobs as a plain user starts them: with default flags, and start-up included.
func jobs(b *bench) {
	b.Must(os.Unsetenv("XDG_CACHE_HOME")) // Traces then go to the node's own home directory.
	all := []job{b.smallFilesJob(), b.walkJob()}
	if b.pythonEnv != "" {
		defer b.bindPythonEnv()()
		all = slices.Insert(all, 0, b.importJob())
	} else {
		fmt.Print("The import is left out: `make apps-env` installs what it needs.\n\n")
	}
	b.settle()
	costs := make([]map[way]cost, len(all))
	for i, j := range all {
		costs[i] = b.measureJob(j)
		for _, target := range j.targets {
			ratio := costs[i][target.subject][target.figure] / costs[i][target.reference][target.figure]
			b.atMost(fmt.Sprintf("%s, %s: %s / %s", j.title, target.figure, target.subject, target.reference), ratio, target.most, times)
		}
	}
	b.presentJobs(all, costs)
}

func (b *bench) importJob() job {
	statement := "import torch, torchvision"
	if b.fraction < 1 {
		statement = "import numpy"
	}
	return job{
		title: statement, imports: true,
		command: func(top string) []string { return []string{top + "/env/bin/python", "-B", "-c", statement} },
		targets: []jobTarget{
			{jobTime, firstJob, onOrigin, 0.55}, {jobBytes, firstJob, onOrigin, 2},
			{jobTime, tracedJob, onLocalDisk, 1.6}, {jobBytes, tracedJob, onOrigin, 1.5},
			{jobTime, nextJob, onLocalDisk, 1.4},
		},
	}
}

func (b *bench) smallFilesJob() job {
	return job{
		title:   "Read " + count(b.putSmallDirs(b.sized(100))) + " small files",
		command: func(top string) []string { return []string{"workload", "small", top} },
		targets: []jobTarget{
			{jobTime, firstJob, onOrigin, 0.3}, {jobTime, nextJob, onOrigin, 0.2},
		},
	}
}

// walkJob has a tree of about the shape of PyTorch's package.
func (b *bench) walkJob() job {
	const fanOut, filesInDir = 6, 16
	dirs := make([]string, b.sized(700))
	dirs[0] = "tree"
	for i := range dirs {
		if i > 0 {
			dirs[i] = fmt.Sprint(dirs[(i-1)/fanOut], "/", i)
		}
		b.Dataset(dirs[i], filesInDir, 100)
	}
	return job{
		title:   "du of " + count(len(dirs)) + " directories",
		command: func(top string) []string { return []string{"du", "-s", top + "/tree"} },
		targets: []jobTarget{{jobTime, firstJob, onOrigin, 0.6}},
	}
}

// bindPythonEnv shows the environment on the origin. It is read-only there, so no clean-up can harm it.
func (b *bench) bindPythonEnv() (unbind func()) {
	at := b.BackingPath("env")
	b.Must(os.Mkdir(at, 0o755))
	b.Exec("mount", "--bind", "-o", "ro", b.pythonEnv, at)
	return func() { b.Must(unix.Unmount(at, unix.MNT_DETACH)) }
}

func (b *bench) measureJob(j job) map[way]cost {
	run := func(as *node.Node, command ...string) { as.Exec(command[0], command[1:]...) }
	direct := func(top string) func() { return func() { run(b.user, j.command(top)...) } }
	through := func() {
		run(b.user, slices.Concat([]string{"stagefs", "run", "--quiet", b.Origin + ":ro", "--"}, j.command(b.Origin))...)
	}
	nothing := func() {}
	newUser := func() {
		b.emptyCache()
		b.Must(os.RemoveAll(filepath.Join(os.Getenv("HOME"), ".cache")))
	}

	costs := map[way]cost{}
	direct(b.Backing)() // The origin's server and the local disk both have the files in memory from here on.
	costs[onLocalDisk] = b.timeJob(nothing, direct(b.Backing))
	costs[onOrigin] = b.timeJob(nothing, direct(b.Origin))
	costs[firstJob] = b.timeJob(newUser, through)
	if j.imports {
		costs[tracedJob] = b.timeJob(b.emptyCache, through)
	}
	costs[nextJob] = b.timeJob(nothing, through)
	b.emptyCache()

	if b.rcloneName() != "" {
		withRclone := func() {
			unmount := b.mountRclone("off")
			defer unmount()
			run(b.Node, j.command(b.Mnt)...)
		}
		costs[rcloneFirst] = b.timeJob(b.emptyCache, withRclone)
		costs[rcloneNext] = b.timeJob(nothing, withRclone)
		b.emptyCache()
	}
	if _, err := exec.LookPath("mksquashfs"); err == nil && j.imports {
		costs[fromImage] = b.timeFromImage(direct)
	}
	return costs
}

// timeJob runs a job on a node whose client of the origin remembers nothing of the last one.
func (b *bench) timeJob(prepare, run func()) cost {
	var bytes, calls []float64
	took := repeat(func() float64 {
		b.WaitForNoProcesses()
		prepare()
		b.StartOrigin(network)
		took := timed(run)
		counters := b.Network(nil)
		bytes = append(bytes, float64(counters["read_bytes"]))
		calls = append(calls, float64(counters["calls"]))
		return took
	})
	b.WaitForNoProcesses()
	return cost{jobTime: took, jobBytes: median(bytes), jobCalls: median(calls)}
}

// timeFromImage is the usual way to start Python on a cluster: each job copies one image to the node.
func (b *bench) timeFromImage(direct func(top string) func()) cost {
	const name = "env.squashfs"
	local := filepath.Join(b.Disk, name)
	b.Exec("mksquashfs", b.BackingPath("env"), b.BackingPath(name), "-keep-as-directory", "-comp", "lz4", "-quiet", "-no-progress")
	defer func() { b.Must(os.Remove(b.BackingPath(name))) }()
	unix.Sync()
	return b.timeJob(func() {}, func() {
		b.Exec("cp", filepath.Join(b.Origin, name), local)
		b.Exec("mount", "-o", "loop,ro", local, b.Mnt)
		direct(b.Mnt)()
		b.Must(unix.Unmount(b.Mnt, 0))
		b.Must(os.Remove(local))
	})
}

// presentJobs makes the section's table, the README's and the chart.
func (b *bench) presentJobs(all []job, costs []map[way]cost) {
	b.row("Job", "Run on", "Time", "From the origin", "Calls to the origin")
	headline := table{{"Whole job"}}
	groups := make([]group, len(all))
	for i, j := range all {
		headline[0] = append(headline[0], j.title)
		groups[i].title = j.title
		for _, w := range ways {
			if c, measured := costs[i][w.way]; measured {
				b.row(j.title, b.label(w.way), duration(c[jobTime]), megabytes(c[jobBytes]), count(int(c[jobCalls])))
				groups[i].bars = append(groups[i].bars, bar{b.label(w.way), w.colour, c[jobTime]})
			}
		}
	}
	for _, w := range ways {
		cells, anyMeasured := []string{b.label(w.way)}, false
		for i := range all {
			text := "-"
			if c, measured := costs[i][w.way]; measured {
				text = duration(c[jobTime])
				anyMeasured = true
			}
			cells = append(cells, text)
		}
		if anyMeasured {
			headline = append(headline, cells)
		}
	}
	b.headline = headline.String()
	b.chart = chart(groups)
}

// label names rclone with its version.
func (b *bench) label(w way) string {
	if rest, isRclone := strings.CutPrefix(string(w), "rclone"); isRclone {
		return b.rcloneName() + rest
	}
	return string(w)
}
