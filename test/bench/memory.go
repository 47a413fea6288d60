package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// The targets, in bytes, for all of a job's processes together.
const (
	baseMemory    = 100e6
	memoryPerFile = 400
	walkMemory    = 300e6
)

// memory is about jobs that read every file of a large dataset.
func memory(b *bench) {
	defer b.keepAllInMemory()()
	files := b.sized(1_000_000)
	tree := b.putTree(files)
	b.Settle()
	target := baseMemory + memoryPerFile*float64(files)
	b.measureMemory("Reading and caching "+count(files)+" files", target, b.worker, "read", tree, "4", "1")
	if cached := len(filesUnder(filepath.Join(b.Cache, "data"))); cached < files {
		b.T().Fatalf("only %d of %d files were cached: is the machine short of memory?", cached, files)
	}
	b.measureMemory("Reading them in the next job", target, b.worker, "read", tree, "4", "2")
}

// walks is about jobs that only look at names. The largest directory has too many for one listing.
func walks(b *bench) {
	defer b.keepAllInMemory()()
	files, flat := b.sized(1_000_000), filepath.Join(b.Origin, "flat")
	b.measureMemory("`du` of "+count(files)+" files in a tree", walkMemory, "du", "-s", b.putTree(files))
	b.putTiny("flat", 2*files)
	b.measureMemory("`du` of "+count(2*files)+" files in one directory", walkMemory, "du", "-s", flat)
}

// keepAllInMemory makes the origin and the cache's disk tmpfs. That makes no difference to the
// processes, and saves most of the time.
func (b *bench) keepAllInMemory() (release func()) {
	releaseOrigin := b.memoryOrigin()
	b.Must(unix.Mount("disk", b.Disk, "tmpfs", 0, "nr_inodes=0"))
	return func() {
		b.Must(unix.Unmount(b.Disk, 0))
		releaseOrigin()
	}
}

// putTree returns the path of a directory on the origin with that many files below it.
func (b *bench) putTree(files int) string {
	for made := 0; made < files; made += filesInDir {
		b.putTiny(fmt.Sprint("train/", made), min(filesInDir, files-made))
	}
	return filepath.Join(b.Origin, "train")
}

func (b *bench) measureMemory(job string, target float64, command ...string) {
	if len(b.figures) == 0 {
		b.row("Job", "Server", "Daemon", "Journal", "Other processes", "Peak of all")
	}
	var peak footprint
	b.WaitForNoProcesses()
	flags := []string{"run", b.Origin + ":static", "--quiet", "--cache-size=90%", "--trace-dir=none", "--"}
	run := b.Command("stagefs", append(flags, command...)...)
	took := timed(func() { peak = b.peakMemory(run, command[0], 200*time.Millisecond) })
	log.Printf("%s took %s: %.0f", job, duration(took), peak)
	b.row(job, megabytes(peak.server), megabytes(peak.daemon), megabytes(peak.journal), megabytes(peak.others), megabytes(peak.total()))
	b.atMost(job, peak.total(), target, megabytes)
}

// footprint is the bytes that stagefs takes at one moment.
type footprint struct{ server, daemon, journal, others float64 }

func (f footprint) total() float64 { return f.server + f.daemon + f.journal + f.others }

// peakMemory runs a job, and returns the largest sample of all but the job's own program.
func (b *bench) peakMemory(job *exec.Cmd, program string, every time.Duration) (peak footprint) {
	var complaints strings.Builder
	job.Stderr = &complaints
	b.Must(job.Start())
	ended := make(chan error)
	go func() { ended <- job.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				b.T().Fatalf("%v: %v: %s", job.Args, err, &complaints)
			}
			return peak
		case <-time.After(every):
		}
		if now := takeFootprint(program); now.total() > peak.total() {
			peak = now
		}
	}
}

// takeFootprint counts every process of the node but the job's own program.
func takeFootprint(program string) (f footprint) {
	for pid, commandLine := range node.Processes() {
		switch {
		case strings.HasPrefix(commandLine, program):
		case strings.HasPrefix(commandLine, "stagefs server"):
			f.server += proportionalSize(pid)
			f.journal += journalSize(pid)
		case strings.HasPrefix(commandLine, "stagefs daemon"):
			f.daemon += proportionalSize(pid)
		default:
			f.others += proportionalSize(pid)
		}
	}
	return f
}

// proportionalSize is a process's resident memory, in which a page that it shares, such as one of
// the program's, counts only in part. It is zero for a process that has ended.
func proportionalSize(pid int) float64 {
	rollup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	_, rest, _ := strings.Cut(string(rollup), "\nPss:")
	number, _, _ := strings.Cut(rest, "kB")
	kibibytes, _ := strconv.ParseFloat(strings.TrimSpace(number), 64)
	return kibibytes * node.KiB
}

// journalSize is shared memory that outlives the server, and is no part of its resident size.
func journalSize(pid int) (bytes float64) {
	for _, path := range node.SharedMemory(pid, "journal") {
		var st unix.Stat_t
		if unix.Stat(path, &st) == nil {
			bytes = max(bytes, float64(st.Blocks*512)) // There may be several descriptors of it.
		}
	}
	return bytes
}
