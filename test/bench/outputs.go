package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"stagefs/test/node"
)

// writeOutputs writes $2 files of 4 KiB under $1, in $3 new directories or, if that is 0, in $1 itself.
// It starts no process for a file, so that the time is the file system's.
const writeOutputs = `cd "$1"; mkdir -p . $(seq "$3"); i=0; place=.
while [ $i -lt "$2" ]; do [ "$3" = 0 ] || place=$((i * $3 / $2 + 1)); printf '%4096s' $i >$place/$i; i=$((i + 1)); done`

func outputs(b *bench) {
	b.row("Work", "With `--stage-out`", "Compared with", "Its time", "Ratio")
	b.writesInsideTheJob()
	b.wholeJobs()
	b.watching()
}

// inOverlay runs a command in a bare overlay on the directory $0.
const inOverlay = `cd "$0"; mkdir lower upper work
mount -t overlay -o userxattr,volatile,lowerdir=lower,upperdir=upper,workdir=work overlay "$0"; exec "$@"`

// writesInsideTheJob times the writes alone, while the copier works beside them.
func (b *bench) writesInsideTheJob() {
	const disk, overlay = "the local disk", "a bare overlay"
	mebibytes, files := b.sized(512), b.sized(5000)
	small := "Writing " + count(files) + " files of 16 KiB "
	for _, w := range []struct {
		what, reference                string
		files, writes, size, dirs, old int
		hasTarget                      bool
	}{
		{"Writing one file of " + amount(mebibytes*node.MiB), disk, 1, mebibytes, node.MiB, 0, 0, true},
		{small + "in 20 new directories", disk, files, 1, 16 * node.KiB, 20, 0, true},
		{"The same", overlay, files, 1, 16 * node.KiB, 20, 0, false},
		{small + "in an empty `DIR`", disk, files, 1, 16 * node.KiB, 0, 0, false},
		{small + "in a `DIR` that has 100", disk, files, 1, 16 * node.KiB, 0, 100, false},
	} {
		job := func(dir string) []string {
			return append([]string{b.worker, "fill", dir}, words(w.files, w.writes, w.size, w.dirs)...)
		}
		took := compare(func() (took float64) {
			b.inDestination(w.old, w.files, func(dir string) { took = seconds(b.user, "stagefs", stageOut(dir, job(dir)...)...) })
			return took
		}, func() float64 {
			dir := b.newUserDir(b.Disk, w.old)
			defer b.discard(dir)
			if w.reference == overlay {
				return seconds(b.user, "unshare", append([]string{"--map-root-user", "--mount", "sh", "-ec", inOverlay, dir}, job(dir)...)...)
			}
			return seconds(b.user, b.worker, job(dir)[1:]...)
		})
		b.row(w.what, duration(took.subject), w.reference, duration(took.reference), times(took.ratio))
		if w.hasTarget {
			b.atMost(w.what, took.ratio, 1.3, times)
		}
	}
}

// wholeJobs includes the start of stagefs and its last copy.
func (b *bench) wholeJobs() {
	files := b.sized(600)
	// The kernel makes and renames one name at a time in a directory, so one directory is the worst case.
	for _, w := range []struct {
		where  string
		dirs   int
		target float64
	}{{"20 new directories", 20, 1.0 / 3}, {"one new directory", 1, 1}, {"`DIR` itself", 0, 1}} {
		timeJob := func(launch func(dir string, job ...string)) (took float64) {
			b.inDestination(0, files, func(dir string) {
				job := append([]string{"sh", "-ec", writeOutputs, "sh", dir}, words(files, w.dirs)...)
				took = timed(func() { launch(dir, job...) })
			})
			return took
		}
		took := compare(func() float64 {
			return timeJob(func(dir string, job ...string) { b.user.Stagefs(stageOut(dir, job...)...) })
		}, func() float64 {
			return timeJob(func(_ string, job ...string) { b.user.Exec(job[0], job[1:]...) })
		})
		what := "A job with " + count(files) + " files of 4 KiB in " + w.where
		b.row(what, duration(took.subject), "the origin", duration(took.reference), times(took.ratio))
		b.atMost(what, took.ratio, w.target, times)
	}
}

// watching measures what all of stagefs's processes use while a job does nothing, and its outputs have been delivered.
func (b *bench) watching() {
	period := time.Duration(b.sized(100)) * time.Second // Scans of so large a tree are far apart.
	files := b.sized(100_000)
	b.Network(instant)
	defer b.Network(network)
	b.inDestination(0, files, func(dir string) {
		script := append([]string{"sh", "-ec", writeOutputs + "; read _", "sh", dir}, words(files, 100)...)
		job := b.user.Command("stagefs", stageOut(dir, script...)...)
		input, err := job.StdinPipe()
		b.Must(err)
		b.Must(job.Start())
		b.Within(10*time.Minute, "the outputs arrive", func() bool {
			time.Sleep(time.Second) // Counting them is work too.
			return countOutputs(b.BackingPath(filepath.Base(dir))) == files
		})
		b.Network(network)
		pids := slices.Collect(maps.Keys(node.Processes()))
		before := cpuSeconds(b.Node, pids)
		time.Sleep(period)
		used := cpuSeconds(b.Node, pids) - before
		_, err = fmt.Fprintln(input)
		b.Must(err)
		b.Must(job.Wait())
		what := "Processor time to watch " + count(files) + " delivered files"
		load := used / period.Seconds()
		b.row(what, duration(used), "one core", duration(period.Seconds()), percent(load))
		b.atMost(what, load, 0.05, percent)
	})
}

func percent(fraction float64) string { return fmt.Sprintf("%.1f%%", 100*fraction) }

func stageOut(dir string, job ...string) []string {
	return append([]string{"run", "--quiet", "--stage-out", dir, "--"}, job...)
}

func words(numbers ...int) (all []string) {
	for _, n := range numbers {
		all = append(all, strconv.Itoa(n))
	}
	return all
}

// inDestination gives a job a new directory of the origin with some old files, and checks that its own have arrived.
func (b *bench) inDestination(old, added int, job func(dir string)) {
	backing := b.newUserDir(b.Backing, old)
	defer b.discard(backing)
	job(filepath.Join(b.Origin, filepath.Base(backing)))
	if arrived := countOutputs(backing) - old; arrived != added {
		b.T().Fatalf("%d of %d outputs are on the origin", arrived, added)
	}
}

// countOutputs leaves out the copier's temporary names.
func countOutputs(dir string) (files int) {
	entries, _ := os.ReadDir(dir) // A directory that cannot be read has none.
	for _, entry := range entries {
		switch {
		case strings.HasPrefix(entry.Name(), "."):
		case entry.IsDir():
			files += countOutputs(filepath.Join(dir, entry.Name()))
		default:
			files++
		}
	}
	return files
}

func (b *bench) newUserDir(parent string, files int) string {
	dir, err := os.MkdirTemp(parent, "outputs")
	b.Must(err)
	b.Must(os.Chown(dir, node.User, node.User))
	for i := range files {
		b.Must(os.WriteFile(fmt.Sprint(dir, "/old-", i), nil, 0o644))
	}
	return dir
}

// discard keeps one run's dirty pages and last processes out of the next one's time.
func (b *bench) discard(dir string) {
	b.WaitForNoProcesses()
	b.Must(os.RemoveAll(dir))
	b.settle()
}
