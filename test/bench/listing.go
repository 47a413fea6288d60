package main

import (
	"os"
	"strconv"
)

// listing compares the time for each entry of a large directory and of one ten times its size.
func listing(b *bench) {
	defer b.memoryOrigin()()
	b.row("Entries", "First listing", "For each entry")
	var each []float64
	for _, entries := range []int{b.sized(50_000), b.sized(500_000)} {
		directory := strconv.Itoa(entries)
		b.putTiny(directory, entries)
		took := repeat(func() float64 {
			defer b.stagefs(b.Node, "--ttl=1h").mount()()
			dir := b.Open(b.Path(directory), os.O_RDONLY)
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
	b.atMost("Time for each entry, larger directory / smaller", each[1]/each[0], 1.5, times)
}
