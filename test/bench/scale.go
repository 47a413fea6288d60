package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

const filesInFolder = 1000

// memoryOrigin makes a tmpfs the origin: the simulated one would take an hour over a million files.
func (b *bench) memoryOrigin() (release func()) {
	b.StopOrigin()
	b.Must(unix.Mount("origin", b.Origin, "tmpfs", 0, "nr_inodes=0"))
	return func() { b.Must(unix.Unmount(b.Origin, 0)) }
}

// putTiny makes files of 100 bytes in a folder of the origin, and returns their paths in the mount.
func (b *bench) putTiny(folder string, files int) []string {
	b.Must(os.MkdirAll(filepath.Join(b.Origin, folder), 0o755))
	paths := make([]string, files)
	for i := range paths {
		name := fmt.Sprintf("%s/sample-%07d.jpg", folder, i)
		fd, err := unix.Open(filepath.Join(b.Origin, name), unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o644)
		b.Must(err)
		b.Must(unix.Ftruncate(fd, 100)) // A hole takes no memory here, and a block in the cache.
		b.Must(unix.Close(fd))
		paths[i] = b.Path(name)
	}
	b.Touched()
	return paths
}

// fill grows the dataset to that many files and caches it. It leaves nothing mounted, and returns
// the files' paths and the cache's size.
func (b *bench) fill(paths []string, files int) ([]string, int64) {
	for len(paths) < files {
		paths = append(paths, b.putTiny(fmt.Sprint("train/", len(paths)), min(filesInFolder, files-len(paths)))...)
	}
	b.Mount("--ttl=1h", "--cache-size=90%")
	b.Stagefs("prefetch", b.Path("train"))
	cache := b.Status().Cache
	if cache.Files < int64(files) {
		b.T().Fatalf("only %d of %d files were cached: is the disk short of space or inodes?", cache.Files, files)
	}
	b.Unmount()
	b.WaitForNoProcesses()
	unix.Sync()
	return paths, cache.UsedBytes
}

type scaleFigures struct{ mount, resident, private, open, eviction float64 }

func scale(b *bench) {
	defer b.memoryOrigin()()
	b.row("Cached files", "Mount and first read", "Daemon's memory", "Of that, not file pages", "Open and close", "Fill with eviction")
	sizes := []int{b.sized(100_000), b.sized(1_000_000)}
	var paths []string
	var all []scaleFigures
	for _, files := range sizes {
		var used int64
		paths, used = b.fill(paths, files)
		f := b.measureFullCache(paths, used)
		all = append(all, f)
		b.row(count(files), duration(f.mount), megabytes(f.resident), megabytes(f.private), duration(f.open), duration(f.eviction))
		b.atMost("Mount with "+count(files)+" files", f.mount, 2, duration)
		b.atMost("Memory with "+count(files)+" files", f.resident, 100e6+400*float64(files), megabytes)
	}
	b.atMost("Open, larger cache / smaller", all[1].open/all[0].open, 1.5, times)
	b.atMost("Eviction, larger cache / smaller", all[1].eviction/all[0].eviction, 1.5, times)
}

func (b *bench) measureFullCache(paths []string, used int64) (f scaleFigures) {
	const rounds = 5
	newcomers := len(paths) / 100 // Enough to use up the little room that the limit leaves.
	batch := b.sized(2000)
	folder := func(round int) string { return fmt.Sprint("new/", len(paths), "-", round) }
	b.putTiny(folder(0), newcomers)
	for round := 1; round <= rounds; round++ {
		b.putTiny(folder(round), batch)
	}
	b.Settle()

	f.mount = timed(func() {
		b.Mount("--ttl=1h", fmt.Sprint("--cache-size=", max(used+used/200, node.MiB)))
		b.Must(readAll(paths[len(paths)-1:], 1))
	})
	b.Must(readAll(paths, 4))
	if fetched := b.MountStatus().FetchedBytes; fetched > int64(len(paths)) { // That is 1% of them.
		b.T().Errorf("%d bytes of a cached dataset were fetched again", fetched)
	}
	pid := b.Status().Daemon.PID
	f.resident = b.memory(pid, "VmRSS")
	f.private = f.resident - b.memory(pid, "RssFile")

	sample := slices.Clone(paths)
	shuffle(sample, 1)
	sample = sample[:b.sized(20_000)]
	f.open = repeat(func() float64 {
		return timed(func() {
			for _, path := range sample {
				b.Must(withFile(path, func(int) error { return nil }))
			}
		})
	}) / float64(len(sample))

	b.Stagefs("prefetch", b.Path(folder(0)))
	before := b.Status().Cache.Evictions
	var fills []float64
	for round := 1; round <= rounds; round++ {
		fills = append(fills, timed(func() { b.Stagefs("prefetch", b.Path(folder(round))) }))
	}
	if evicted := b.Status().Cache.Evictions - before; evicted < int64(rounds*batch/2) {
		b.T().Errorf("%d new files evicted only %d", rounds*batch, evicted)
	}
	f.eviction = median(fills) / float64(batch)
	b.Unmount()
	b.WaitForNoProcesses()
	return f
}

func (b *bench) memory(pid int, field string) float64 {
	kibibytes, err := strconv.ParseFloat(strings.TrimSuffix(procField(fmt.Sprintf("/proc/%d/status", pid), field), " kB"), 64)
	b.Must(err)
	return kibibytes * node.KiB
}

// recovery times a kill of the daemon, up to the end of a read that only its successor can serve.
func recovery(b *bench) {
	defer b.memoryOrigin()()
	paths, _ := b.fill(nil, b.sized(100_000))
	defer b.stagefs(b.Node, "--ttl=1h", "--cache-size=90%").mount()()
	b.Must(readAll(paths, 4)) // The successor then has a node to restore for each.
	var kills []float64
	for kill := range 5 {
		pid, file := b.Status().Daemon.PID, paths[kill*len(paths)/5:][:1]
		b.Must(drop(file))
		process, err := unix.PidfdOpen(pid, 0)
		b.Must(err)
		kills = append(kills, timed(func() {
			b.Must(unix.Kill(pid, unix.SIGKILL))
			for err = unix.EINTR; err == unix.EINTR; {
				_, err = unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, -1)
			}
			b.Must(readAll(file, 1))
		}))
		b.Must(unix.Close(process))
		b.Must(readAll(paths[:len(paths)/5], 4))
	}
	b.atMost("Median of five kills, with "+count(len(paths))+" files", median(kills), 1, duration)
	b.atMost("The slowest of them", slices.Max(kills), 1, duration)
}

// listing compares the time for each entry of a large folder and of one ten times its size.
func listing(b *bench) {
	defer b.memoryOrigin()()
	b.row("Entries", "First listing", "For each entry")
	var each []float64
	for _, entries := range []int{b.sized(50_000), b.sized(500_000)} {
		folder := strconv.Itoa(entries)
		b.putTiny(folder, entries)
		took := repeat(func() float64 {
			defer b.stagefs(b.Node, "--ttl=1h").mount()()
			dir := b.Open(b.Path(folder), os.O_RDONLY)
			defer dir.Close()
			return timed(func() {
				if names, err := dir.Readdirnames(0); len(names) != entries {
					b.T().Fatalf("listed %d of %d entries: %v", len(names), entries, err)
				}
			})
		})
		each = append(each, took/float64(entries))
		b.row(count(entries), duration(took), duration(took/float64(entries)))
	}
	b.atMost("Time for each entry, larger folder / smaller", each[1]/each[0], 1.5, times)
}
