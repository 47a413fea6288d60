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
	b.row("Cached files", "Mount and first read", ":static job that reads one", "Memory of all processes", "Mount's journal", "Open and close", "Fill with eviction")
	sizes := []int{b.sized(100_000), b.sized(1_000_000)}
	var paths []string
	var all []scaleFigures
	for _, files := range sizes {
		var used int64
		paths, used = b.fill(paths, files)
		f := b.measureFullCache(paths, used)
		static := b.timeStaticJob(paths[len(paths)/2])
		all = append(all, f)
		b.row(count(files), duration(f.mount), duration(static), megabytes(f.resident), megabytes(f.journal), duration(f.open), duration(f.eviction))
		b.atMost("Mount with "+count(files)+" files", f.mount, 2, duration)
		b.atMost(":static job with "+count(files)+" files", static, 2, duration)
		b.atMost("Memory and journal with "+count(files)+" files", f.resident+f.journal, 100e6+400*float64(files), megabytes)
	}
	b.atMost("Open, larger cache / smaller", all[1].open/all[0].open, 1.5, times)
	b.atMost("Eviction, larger cache / smaller", all[1].eviction/all[0].eviction, 1.5, times)
}

func (b *bench) measureFullCache(paths []string, used int64) (f scaleFigures) {
	const rounds = 5
	const leastSpare = 256 * node.KiB // The ledger keeps some room for the index to grow.
	newcomers := len(paths) / 100     // Enough to use up the little room that the limit leaves.
	batch := b.sized(2000)
	dir := func(round int) string { return fmt.Sprint("new/", len(paths), "-", round) }
	b.putTiny(dir(0), newcomers)
	for round := 1; round <= rounds; round++ {
		b.putTiny(dir(round), batch)
	}
	b.Settle()

	f.mount = timed(func() {
		b.Mount("--ttl=1h", fmt.Sprint("--cache-size=", used+max(used/200, leastSpare)))
		b.Must(readAll(paths[len(paths)-1:], 1))
	})
	b.Must(readAll(paths, 4))
	if fetched := b.MountStatus().FetchedBytes; fetched > int64(len(paths)) { // That is 1% of them.
		b.T().Errorf("%d bytes of a cached dataset were fetched again", fetched)
	}
	for pid := range node.Processes() {
		f.resident += b.residentMemory(pid)
	}
	f.journal = journalSize(b.ServerPID())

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

	b.Stagefs("prefetch", b.Path(dir(0)))
	before := b.Status().Cache.Evictions
	var fills []float64
	for round := 1; round <= rounds; round++ {
		fills = append(fills, timed(func() { b.Stagefs("prefetch", b.Path(dir(round))) }))
	}
	if evicted := b.Status().Cache.Evictions - before; evicted < int64(rounds*batch/2) {
		b.T().Errorf("%d new files evicted only %d", rounds*batch, evicted)
	}
	f.eviction = median(fills) / float64(batch)
	b.Unmount()
	b.WaitForNoProcesses()
	return f
}

// timeStaticJob times a whole job that reads one file of a full cache.
func (b *bench) timeStaticJob(pathInMount string) float64 {
	run := func(command ...string) float64 {
		defer b.WaitForNoProcesses()
		flags := []string{"run", b.Origin + ":static", "--quiet", "--cache-size=90%", "--trace-dir=none", "--"}
		return timed(func() { b.Stagefs(append(flags, command...)...) })
	}
	return repeat(func() float64 { return run("cat", b.Origin+strings.TrimPrefix(pathInMount, b.Mnt)) })
}

func (b *bench) residentMemory(pid int) float64 {
	kibibytes, err := strconv.ParseFloat(strings.TrimSuffix(procField(fmt.Sprintf("/proc/%d/status", pid), "VmRSS"), " kB"), 64)
	b.Must(err)
	return kibibytes * node.KiB
}

// journalSize is shared memory that outlives the server, and is no part of its resident size.
func journalSize(pid int) (bytes float64) {
	for _, path := range node.SharedMemory(pid, "journal") {
		var st unix.Stat_t
		if unix.Stat(path, &st) == nil {
			bytes += float64(st.Blocks * 512)
		}
	}
	return bytes
}
