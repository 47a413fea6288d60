package main

import (
	"fmt"
	"os"
	"path/filepath"

	"stagefs/test/node"
)

// epochs reads shuffled shards three times, as training does, from datasets around the cache's size.
func epochs(b *bench) {
	const shardsInCache = 32
	shardSize := b.sized(8) * node.MiB
	cacheSize := fmt.Sprint(shardsInCache*shardSize/node.MiB, "M")
	shardCounts := []int{shardsInCache / 2, shardsInCache, 2 * shardsInCache}
	for _, shards := range shardCounts {
		b.Dataset(fmt.Sprint(shards), shards, shardSize)
	}
	b.settle()
	b.row("Dataset", "Read through", "Time", "From the origin")
	for _, shards := range shardCounts {
		dir := fmt.Sprint(shards)
		measure := func(name string, run func() float64) {
			var took float64
			fetched := b.Fetched(func() { took = run() })
			b.row(fmt.Sprintf("%s, %v× the cache", amount(shards*shardSize), float64(shards)/shardsInCache),
				name, duration(took), amount(int(fetched)))
		}
		through := func(cache subject) func() float64 {
			return func() float64 {
				defer cache.mount()()
				return b.threeEpochs(cache.as, b.Path(dir), b.Disk)
			}
		}
		measure("stagefs", through(b.stagefs(b.user, "--read-only", "--cache-size="+cacheSize)))
		if name := b.rcloneName(); name != "" {
			measure(name, through(b.rclone(cacheSize)))
		}
		measure("the origin", func() float64 { return b.threeEpochs(b.user, filepath.Join(b.Origin, dir)) })
		name := "a copy made with cp"
		if shards > shardsInCache {
			name += ", given twice the space"
		}
		measure(name, func() float64 {
			local := filepath.Join(b.Disk, "copy")
			defer func() { b.Must(os.RemoveAll(local)) }()
			return timed(func() { b.user.Exec("cp", "-r", filepath.Join(b.Origin, dir), local) }) + b.threeEpochs(b.user, local)
		})
	}
}

// threeEpochs drops the pages between epochs, as a dataset larger than memory would.
func (b *bench) threeEpochs(as *node.Node, dir string, behind ...string) float64 {
	const loaders = 4
	took := b.read(as, dir, loaders, 1)
	for epoch := 2; epoch <= 3; epoch++ {
		b.dropPages(as, append([]string{dir}, behind...)...)
		took += b.read(as, dir, loaders, epoch)
	}
	return took
}
