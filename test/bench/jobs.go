package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// jobNames are what -jobs chooses from.
var jobNames = []string{"import", "small", "shards", "du"}

// job is a command that reads one directory of the origin.
type job struct {
	name, title string
	dir         string // to copy or stage; empty for a job that is not worth it
	put         func() // makes its files
	command     func(top string) []string
	// imports marks the job that a trace and an image are for. It reads a tenth of its directory,
	// which nobody would copy file by file.
	imports bool
	targets []jobTarget
}

// jobTarget is the most that one way of running a job may cost, as a multiple of another.
type jobTarget struct {
	figure             figure
	subject, reference way
	most               float64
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
	b.row("Job", "Run on", "Time", "From the origin", "Calls to the origin")
	var titles []string
	for _, j := range []job{b.importJob(), b.smallFilesJob(), b.shardsJob(), b.walkJob()} {
		titles = append(titles, j.title)
		switch {
		case !slices.Contains(b.jobs, j.name):
		case j.imports && b.pythonEnv == "":
			fmt.Print("The import is left out: `make apps-env` installs what it needs.\n\n")
		default:
			b.recordJob(j, b.measureJob(j))
		}
	}
	if b.out != "" {
		earlier, err := readBetweenMarkers(filepath.Join(b.out, regressionPage), "jobs")
		b.Must(err)
		b.figures = mergeJobs(titles, b.figures, earlier)
	}
	headline, groups := summarizeJobs(b.figures)
	b.headline, b.chart = headline.String(), chart(groups)
}

func (b *bench) recordJob(j job, costs map[way]cost) {
	for _, w := range ways {
		if c, measured := costs[w.way]; measured {
			b.row(j.title, b.label(w.way), duration(c[jobTime]), megabytes(c[jobBytes]), count(int(c[jobCalls])))
		}
	}
	for _, target := range j.targets {
		ratio := costs[target.subject][target.figure] / costs[target.reference][target.figure]
		b.atMost(fmt.Sprintf("%s, %s: %s / %s", j.name, target.figure, target.subject, target.reference), ratio, target.most, times)
	}
}

func (b *bench) importJob() job {
	statement := "import torch, torchvision"
	if b.fraction < 1 {
		statement = "import numpy"
	}
	return job{
		name: "import", title: statement, dir: "env", imports: true,
		command: func(top string) []string { return []string{top + "/env/bin/python", "-B", "-c", statement} },
		targets: []jobTarget{
			{jobTime, firstJob, onOrigin, 0.55}, {jobBytes, firstJob, onOrigin, 2},
			{jobTime, tracedJob, onLocalDisk, 1.5}, {jobBytes, tracedJob, onOrigin, 1.5},
			{jobTime, nextJob, onLocalDisk, 1.3},
			{jobTime, archiveFirst, fromTar, 0.5}, {jobTime, archiveNext, onLocalDisk, 1.1},
		},
	}
}

func (b *bench) smallFilesJob() job {
	dirs := b.sized(100)
	return job{
		name: "small", title: "Read " + count(dirs*smallFilesInDir) + " small files", dir: "small",
		put:     func() { b.putSmallDirs(dirs) },
		command: func(top string) []string { return []string{"workload", "small", top} },
		targets: []jobTarget{
			{jobTime, firstJob, onOrigin, 0.3}, {jobTime, nextJob, onOrigin, 0.12},
			{jobTime, directoryFirst, onOrigin, 0.25}, {jobTime, directoryNext, onOrigin, 0.05},
			{jobTime, archiveFirst, fromTar, 0.5}, {jobTime, archiveNext, onLocalDisk, 2.5},
		},
	}
}

func (b *bench) shardsJob() job {
	return job{
		name: "shards", title: "Read " + amount(shards*b.shardSize()) + " of shards", dir: "big",
		put:     func() { b.putBig() },
		command: func(top string) []string { return []string{"workload", "stream", top} },
		targets: []jobTarget{
			{jobTime, firstJob, onOrigin, 0.5}, {jobTime, nextJob, onOrigin, 0.1},
			{jobTime, directoryFirst, onOrigin, 0.5}, {jobTime, directoryNext, onLocalDisk, 2.5},
			{jobTime, archiveFirst, fromTar, 0.5}, {jobTime, archiveNext, onLocalDisk, 2.5},
		},
	}
}

// walkJob has a tree of about the shape of PyTorch's package.
func (b *bench) walkJob() job {
	const fanOut, filesInDir = 6, 16
	dirs := make([]string, b.sized(700))
	dirs[0] = "tree"
	for i := 1; i < len(dirs); i++ {
		dirs[i] = fmt.Sprint(dirs[(i-1)/fanOut], "/", i)
	}
	return job{
		name: "du", title: "du of " + count(len(dirs)) + " directories",
		put: func() {
			for _, dir := range dirs {
				b.Dataset(dir, filesInDir, 100)
			}
		},
		command: func(top string) []string { return []string{"du", "-s", top + "/tree"} },
		targets: []jobTarget{{jobTime, firstJob, onOrigin, 0.6}},
	}
}

// bindPythonEnv shows the environment on the origin. It is read-only there, so no clean-up can harm it.
func (b *bench) bindPythonEnv(name string) (unbind func()) {
	at := b.BackingPath(name)
	b.Must(os.Mkdir(at, 0o755))
	b.Exec("mount", "--bind", "-o", "ro", b.pythonEnv, at)
	return func() { b.Must(unix.Unmount(at, unix.MNT_DETACH)) }
}

func (b *bench) measureJob(j job) map[way]cost {
	if j.imports {
		defer b.bindPythonEnv("env")()
	} else {
		j.put()
	}
	b.settle()

	costs := map[way]cost{}
	direct := func(top string) func() { return func() { execute(b.user, j.command(top)) } }
	direct(b.Backing)() // The origin's server and the local disk both have the files in memory from here on.
	costs[onLocalDisk] = b.timeJob(nothing, direct(b.Backing))
	costs[onOrigin] = b.timeJob(nothing, direct(b.Origin))

	cached := b.underStagefs(j, b.Origin+":ro")
	costs[firstJob] = b.timeJob(b.forgetUser, cached)
	if j.imports {
		costs[tracedJob] = b.timeJob(b.emptyCache, cached)
	}
	costs[nextJob] = b.timeJob(nothing, cached)
	b.emptyCache()

	if j.dir != "" {
		b.measureCopies(j, direct, costs)
	}
	if b.rcloneName() != "" {
		withRclone := func() {
			unmount := b.mountRclone("off")
			defer unmount()
			execute(b.Node, j.command(b.Mnt))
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

// measureCopies times the ways that put a job's whole directory on the local disk before it starts.
func (b *bench) measureCopies(j job, direct func(top string) func(), costs map[way]cost) {
	dir := filepath.Join(b.Origin, j.dir)
	archive := dir + ".tar"
	b.Exec("tar", "-C", b.BackingPath(j.dir), "-cf", b.BackingPath(j.dir+".tar"), ".")
	defer func() { b.Must(os.Remove(b.BackingPath(j.dir + ".tar"))) }()
	b.Touched()
	b.settle()

	top := filepath.Join(b.Disk, "copy")
	local := filepath.Join(top, j.dir)
	empty := func() {
		b.Must(os.RemoveAll(top))
		b.emptyCache()
	}
	defer empty()
	byHand := func(command ...string) cost {
		return b.timeJob(empty, func() {
			b.user.Exec("mkdir", "-p", local)
			execute(b.user, command)
			direct(top)()
		})
	}
	staged := func(source string) (first, next cost) {
		run := b.underStagefs(j, "--stage-in="+source)
		first = b.timeJob(empty, run)
		return first, b.timeJob(nothing, run)
	}

	costs[fromTar] = byHand("tar", "-C", local, "-xf", archive)
	costs[archiveFirst], costs[archiveNext] = staged(archive + "=" + dir)
	if !j.imports {
		costs[fromCopy] = byHand("cp", "-r", dir, top)
		costs[directoryFirst], costs[directoryNext] = staged(dir)
	}
}

func nothing() {}

func execute(as *node.Node, command []string) node.Result { return as.Exec(command[0], command[1:]...) }

// underStagefs shows any warning, since the figure may then be of another way than it claims.
func (b *bench) underStagefs(j job, argument string) func() {
	command := slices.Concat([]string{"stagefs", "run", "--quiet", argument, "--"}, j.command(b.Origin))
	return func() { fmt.Fprint(os.Stderr, execute(b.user, command).Stderr) }
}

// forgetUser leaves neither a cache nor a trace.
func (b *bench) forgetUser() {
	b.emptyCache()
	b.Must(os.RemoveAll(filepath.Join(os.Getenv("HOME"), ".cache")))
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
	return b.timeJob(nothing, func() {
		b.Exec("cp", filepath.Join(b.Origin, name), local)
		b.Exec("mount", "-o", "loop,ro", local, b.Mnt)
		direct(b.Mnt)()
		b.Must(unix.Unmount(b.Mnt, 0))
		b.Must(os.Remove(local))
	})
}
