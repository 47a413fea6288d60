package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const (
	// linear is the most that ten times the files may cost.
	linear = 12
	// sampleEvery is for memory. Each job sleeps for pause seconds, so that even the quickest is sampled.
	sampleEvery, pause = 50 * time.Millisecond, 0.15
)

type treeCost struct{ seconds, bytes float64 }

// trees shows that staging takes time and memory in proportion to the number of files.
func trees(b *bench) {
	defer b.memoryOrigin()()
	few, many := b.sized(100_000), b.sized(1_000_000)
	fewCosts, manyCosts := b.measureTree(few), b.measureTree(many)
	b.row("Job", "Time, "+count(few)+" files", count(many), "Ratio", "Memory, "+count(few)+" files", count(many), "Ratio")
	for _, w := range []way{directoryFirst, directoryNext, archiveFirst, archiveNext} {
		small, large := fewCosts[w], manyCosts[w]
		slower, larger := large.seconds/small.seconds, large.bytes/small.bytes
		b.row(string(w), duration(small.seconds), duration(large.seconds), times(slower), megabytes(small.bytes), megabytes(large.bytes), times(larger))
		b.atMost(string(w)+", time of ten times the files", slower, linear, times)
		b.atMost(string(w)+", memory of ten times the files", larger, linear, times)
	}
}

func (b *bench) measureTree(files int) map[way]treeCost {
	dir := b.putTree(files)
	archive := dir + ".tar"
	b.Exec("tar", "-C", dir, "-cf", archive, ".")
	b.Touched()
	b.Settle()
	defer func() { b.Must(os.RemoveAll(dir)) }()

	measure := func(prepare func(), source string) treeCost {
		var peaks []float64
		took := repeat(func() float64 {
			prepare()
			// A directory that did not fit would be cached instead, and then be on FUSE.
			job := b.Command("stagefs", "run", "--quiet", "--cache-size=90%", "--stage-in", source, "--",
				"sh", "-c", `test -d "$0" && stat -fc %T "$0" | grep -qv fuse && sleep "$1"`, filepath.Join(dir, "0"), fmt.Sprint(pause))
			var peak footprint
			took := timed(func() { peak = b.peakMemory(job, "sh", sampleEvery) })
			peaks = append(peaks, peak.total())
			return took - pause
		})
		return treeCost{took, median(peaks)}
	}
	defer b.emptyCache()
	costs := map[way]treeCost{}
	costs[directoryFirst] = measure(b.emptyCache, dir)
	costs[directoryNext] = measure(b.WaitForNoProcesses, dir)
	costs[archiveFirst] = measure(b.emptyCache, archive+"="+dir)
	costs[archiveNext] = measure(b.WaitForNoProcesses, archive+"="+dir)
	return costs
}
