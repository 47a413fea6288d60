package main

import (
	"fmt"
	"path/filepath"
	"strconv"

	"stagefs/test/node"
)

// defaultTTL shows what asking the origin at every open costs.
func defaultTTL(b *bench) {
	files := b.putSmall()
	b.settle()
	defer b.stagefs(b.user).mount()()
	workload(b.user, "small", b.Mnt)
	p := b.againstOrigin(func() float64 { return workload(b.user, "small", b.Mnt) }, "small")
	b.row("Work", "stagefs", "origin")
	b.row(count(files)+" small files, cached", duration(p.subject), duration(p.reference))
	b.atMost("stagefs / origin", p.ratio, 1, times)
}

func (b *bench) againstOrigin(run func() float64, pattern string) pair {
	return compare(run, func() float64 { return workload(b.user, pattern, b.Origin) })
}

// bypass reads through a cache that is full of what the same job has just used.
func bypass(b *bench) {
	const cacheMiB, fillerKiB = 8, 32
	b.putBig()
	b.putSmall()
	b.Dataset("filler", cacheMiB*node.MiB/(fillerKiB*node.KiB), fillerKiB*node.KiB)
	b.settle()
	b.row("Work", "stagefs", "origin", "Not kept")
	for _, pattern := range []string{"stream", "small"} {
		var share float64
		p := b.againstOrigin(func() float64 {
			defer b.stagefs(b.user, "--ttl=1h", fmt.Sprintf("--cache-size=%dM", cacheMiB)).mount()()
			b.read(b.user, b.Path("filler"), 4, 0)
			before := b.user.MountStatus()
			took := workload(b.user, pattern, b.Mnt)
			after := b.user.MountStatus()
			share = float64(after.BypassBytes-before.BypassBytes) / float64(after.FetchedBytes-before.FetchedBytes)
			return took
		}, pattern)
		b.row(pattern, duration(p.subject), duration(p.reference), fmt.Sprintf("%.0f%%", 100*share))
		b.atMost(pattern+": stagefs / origin", p.ratio, 1.2, times)
	}
}

func (b *bench) read(as *node.Node, dir string, readers, seed int) float64 {
	return seconds(as, b.worker, "read", dir, strconv.Itoa(readers), strconv.Itoa(seed))
}

// readers divides the same work among few readers and many.
func readers(b *bench) {
	const few, many, shards = 4, 64, 128
	shardSize := b.sized(4096) * node.KiB
	b.Dataset("shards", shards, shardSize)
	smallBytes := b.putSmall() * 32 * node.KiB
	b.settle()
	cache := b.stagefs(b.user, "--ttl=1h")
	b.row("Work", fmt.Sprint(few, " readers"), fmt.Sprint(many, " readers"))
	measure := func(what string, bytes int, judged bool, run func(readers int) float64) {
		p := compare(func() float64 { return run(few) }, func() float64 { return run(many) })
		b.row(what, megabytes(float64(bytes)/p.subject)+"/s", megabytes(float64(bytes)/p.reference)+"/s")
		if judged {
			b.atLeast(fmt.Sprintf("%s: throughput of %d / %d", what, many, few), p.ratio, 1, times)
		}
	}
	measure("cold shards", shards*shardSize, true, func(readers int) float64 {
		defer cache.mount()()
		return b.read(b.user, b.Path("shards"), readers, 0)
	})
	defer cache.mount()()
	b.read(b.user, b.Mnt, many, 0)
	measure("shards from the cache disk", shards*shardSize, true, func(readers int) float64 {
		b.dropPages(b.user, b.Path("shards"), b.Disk)
		return b.read(b.user, b.Path("shards"), readers, 0)
	})
	measure("warm small files", smallBytes, true, func(readers int) float64 {
		return b.read(b.user, b.Path("small"), readers, 0)
	})
	measure("warm small files, without stagefs", smallBytes, false, func(readers int) float64 {
		return b.read(b.user, filepath.Join(b.Backing, "small"), readers, 0)
	})
}
