package doctor

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/report"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

func probeCache(r Request) ([]finding, error) {
	const topic = cacheTopic
	table, err := mounts.Read()
	if err != nil {
		return nil, err
	}
	dir, err := checkCacheDir(r, table)
	if refusal, ok := errors.AsType[cachedir.Refusal](err); ok {
		return []finding{found(failure, topic, refusal.Cause.Error()).fix(strings.ToLower(refusal.Fix))}, nil
	}
	if err != nil {
		return nil, err
	}
	place := nearestDirectory(dir)
	trial, err := namelessFile(place)
	if err != nil {
		return []finding{found(failure, topic, fmt.Sprintf("cannot write in %s (%v), so nothing can be cached", place, err)).fix(anotherDisk)}, nil
	}
	defer trial.Close()
	d, err := diskOf(table, place)
	kind := found(good, topic, fmt.Sprintf("%s is local (%v)", dir, d))
	if d.InMemory() {
		kind = found(warning, topic, fmt.Sprintf("%s is a %s, so cached data takes the job's memory", dir, d.Type)).fix(anotherDisk)
	}
	return []finding{kind, judgeSpace(d, r.Cache), tryPreallocation(trial)}, err
}

// checkCacheDir refuses what a mount of any of the origins would, and returns the resolved directory.
func checkCacheDir(r Request, table mounts.Table) (string, error) {
	use := cachedir.Use{Sized: r.Cache.Size != nil}
	dir, err := cachedir.Check(string(r.Cache.Dir), use)
	if err != nil {
		return "", err
	}
	for _, origin := range r.Origins {
		use.Origin, _ = table.Resolve(string(origin)) // The origin's own finding says what is wrong with it.
		if _, err := cachedir.Check(dir, use); err != nil {
			return "", err
		}
	}
	return dir, cachedir.Inspect(dir)
}

func judgeSpace(d disk, cache control.CacheSpec) finding {
	const topic, makeRoom = "cache space", "free some space (`stagefs clean` empties the cache), lower --min-free, or " + anotherDisk
	open := d.free - d.bytes(cache.MinFree)
	text := fmt.Sprintf("%s of %s is free, and %s beyond --min-free", report.Size(d.free), report.Size(d.size), report.Size(open))
	switch {
	case open <= 0:
		return found(warning, topic, text+", so the cache cannot grow").fix(makeRoom)
	case d.stats.Files > 0 && d.stats.Ffree < fewInodes:
		return found(warning, topic, fmt.Sprintf("%s, but only %d inodes are, and each cached file takes one", text, d.stats.Ffree)).fix(anotherDisk)
	case cache.Size != nil && d.bytes(*cache.Size) > open:
		return found(note, topic, text+", so the cache may not reach its --cache-size of "+report.Size(d.bytes(*cache.Size)))
	case cache.Size != nil:
		return found(good, topic, text+", enough for a --cache-size of "+report.Size(d.bytes(*cache.Size)))
	case open < littleSpace:
		return found(warning, topic, text+", so most of a dataset would be read from the origin").fix(makeRoom)
	}
	return found(good, topic, text+". The cache takes half of that, or less beside other caches, unless you set --cache-size")
}

func tryPreallocation(trial *os.File) finding {
	const topic = "preallocation"
	if err := unix.Fallocate(int(trial.Fd()), 0, 0, 1<<20); err != nil {
		return found(warning, topic, fmt.Sprintf("fallocate failed (%v), so --scratch is refused, and other programs can take the space that the cache has reserved", err)).
			fix("choose an ext4 or XFS disk with free space with --cache-dir")
	}
	return found(good, topic, "fallocate works, so other programs cannot take the space reserved for the cache and for --scratch")
}
