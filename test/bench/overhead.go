package main

import (
	"strconv"

	"stagefs/test/node"
)

func scratch(b *bench) {
	mebibytes, files := b.sized(512), b.sized(5000)
	b.row("Work", "Scratch", "Local disk", "Ratio")
	for _, w := range []struct {
		what, pattern string
		size          int
	}{
		{"One file of " + amount(mebibytes*node.MiB), "stream-out", mebibytes},
		{count(files) + " files of 16 KiB", "small-out", files},
	} {
		size := strconv.Itoa(w.size)
		p := compare(func() float64 {
			return seconds(b.user, "stagefs", "run", "--quiet", "--scratch=1G", "--", b.worker, w.pattern, size)
		}, func() float64 {
			return seconds(b.user, "env", "TMPDIR="+b.Disk, b.worker, w.pattern, size)
		})
		b.row(w.what, duration(p.subject), duration(p.reference), times(p.ratio))
	}
}

// start times what `stagefs run` adds to a command that does nothing.
func start(b *bench) {
	b.Put("shard", node.MiB)
	b.settle()
	b.row("Job", "Time added")
	added := func(what string, before func(), args ...string) {
		args = append(append([]string{"run", b.Origin + ":ro"}, args...), "--", "test", "-e", b.Origin+"/shard")
		p := compare(func() float64 {
			before()
			return timed(func() { b.user.Stagefs(args...) })
		}, func() float64 { return timed(func() { b.user.Exec("test", "-e", b.Origin+"/shard") }) })
		b.row(what, duration(p.subject-p.reference))
		b.atMost(what, p.subject-p.reference, 0.2, duration)
	}
	// Where it cannot cache, run starts the command all the same, and that would be quick.
	b.user.Stagefs("run", b.Origin+":ro", "--", "grep", "-q", "fuse.stagefs", "/proc/self/mounts")
	added("First job on the node", b.emptyCache)
	added("First job, with scratch", b.emptyCache, "--scratch=1G")
	defer b.stagefs(b.user).mount()()
	added("Beside another job", func() {})
}
