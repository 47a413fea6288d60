package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

type scaleFigures struct{ mount, resident, journal, open, eviction float64 }

func scale(b *bench) {
	defer b.memoryOrigin()()
	b.row("Cached files", "Mount and first read", "Daemon's memory", "Mount's journal", "Open and close", "Fill with eviction")
	sizes := []int{b.sized(100_000), b.sized(1_000_000)}
	var paths []string
	var all []scaleFigures
	for _, files := range sizes {
		var used int64
		paths, used = b.fill(paths, files)
		f := b.measureFullCache(paths, used)
		all = append(all, f)
		b.row(count(files), duration(f.mount), megabytes(f.resident), megabytes(f.journal), duration(f.open), duration(f.eviction))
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
	f.resident, f.journal = b.residentMemory(pid), journalSize(pid)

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

func (b *bench) residentMemory(pid int) float64 {
	kibibytes, err := strconv.ParseFloat(strings.TrimSuffix(procField(fmt.Sprintf("/proc/%d/status", pid), "VmRSS"), " kB"), 64)
	b.Must(err)
	return kibibytes * node.KiB
}

// journalSize is shared memory that outlives the daemon, and is no part of its resident size.
func journalSize(pid int) (bytes float64) {
	for _, path := range node.SharedMemory(pid, "journal") {
		var st unix.Stat_t
		if unix.Stat(path, &st) == nil {
			bytes += float64(st.Blocks * 512)
		}
	}
	return bytes
}
