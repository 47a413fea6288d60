package main

import (
	"fmt"
	"slices"
	"strings"

	"stagefs/test/node"
)

type scaleFigures struct{ mount, open, eviction float64 }

func scale(b *bench) {
	defer b.memoryOrigin()()
	b.row("Cached files", "Mount and first read", ":static job that reads one", "Open and close", "Fill with eviction")
	sizes := []int{b.sized(100_000), b.sized(1_000_000)}
	var paths []string
	var all []scaleFigures
	for _, files := range sizes {
		var used int64
		paths, used = b.fill(paths, files)
		f := b.measureFullCache(paths, used)
		static := b.timeStaticJob(paths[len(paths)/2])
		all = append(all, f)
		b.row(count(files), duration(f.mount), duration(static), duration(f.open), duration(f.eviction))
		b.atMost("Mount with "+count(files)+" files", f.mount, 2, duration)
		b.atMost(":static job with "+count(files)+" files", static, 2, duration)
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
