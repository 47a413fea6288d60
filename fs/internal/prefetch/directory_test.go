package prefetch

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// openAll opens files as a program that misses each, and lets the prefetch finish.
func openAll(p *Prefetcher, paths []string, size int64) {
	for _, path := range paths {
		p.Opened(Use{Path: path, Missed: true}, size)
	}
	synctest.Wait()
}

func TestThreeMissesFetchTheFilesThatFollowAsFarAsTheCreditGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 100 << 10
		f := newFake()
		paths := f.addFiles("data", 100, size)
		p := f.start(t, time.Hour)
		openAll(p, paths[:2], size)
		f.expect(t, map[string]int{"list": 0, "open": 0})
		openAll(p, paths[2:3], size)
		f.expect(t, map[string]int{"list": 1, "fill data/0003": 1})
		ahead := f.count("fill")
		if limit := startCredit + 3*size*3/2 + size; ahead*size > limit {
			t.Errorf("%d files were fetched for 3 that were read", ahead)
		}
		p.Opened(Use{Path: paths[3]}, size)
		synctest.Wait()
		if f.count("fill") <= ahead {
			t.Error("reading a prefetched file earned no more")
		}
	})
}

func TestADirectoryPrefetchDoesNoMoreForAFileThanItNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		paths := f.addFiles("data", 10, 10)
		for _, path := range paths[:3] {
			f.states[path] = FileState{WasRead: true}
		}
		f.states[paths[3]] = FileState{Ready: true}
		f.states[paths[4]] = FileState{Busy: true}
		f.cached[paths[5]] = true
		f.onTape[paths[6]] = true
		f.attrs[paths[7]] = origin.Attr{Mode: syscall.S_IFREG, Size: cache.ChunkSize + 1}
		openAll(f.start(t, time.Hour), paths[:3], 10)
		f.expect(t, map[string]int{"revalidate": 1, "open": 4, "close": 4, "fill": 2, "fill data/0008": 1, "fill data/0009": 1})
	})
}

func TestAFullCacheOrAStoppedMountPrefetchesNoFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		paths := f.addFiles("data", 10, 10)
		stopped := f.start(t, time.Hour)
		stopped.Stop()
		synctest.Wait()
		openAll(stopped, paths[:3], 10)
		f.full = true
		openAll(f.start(t, time.Hour), paths[:3], 10)
		f.expect(t, map[string]int{"list": 1, "open": 0})
	})
}

func TestFilesMuchLargerThanThoseMissedAreFetchedOnlyForAProgramThatHasListedThem(t *testing.T) {
	for listed, want := range map[bool]int{false: 0, true: 1} {
		synctest.Test(t, func(t *testing.T) {
			f := newFake()
			paths := f.addFiles("data", 5, 10)
			f.attrs[paths[3]] = origin.Attr{Mode: syscall.S_IFREG, Size: 2 * cheapFile}
			p := f.start(t, time.Hour)
			if listed {
				p.Listed("data", nil, f.listing("data"))
			}
			openAll(p, paths[:3], 10)
			f.expect(t, map[string]int{"fill data/0003": want, "fill data/0004": 1})
		})
	}
}

func TestAMissOfAFileThatWasLeftOutLetsOthersOfItsSizeBeFetched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const large = 2 * cheapFile
		f := newFake()
		paths := f.addFiles("data", 200, large)
		p := f.start(t, time.Hour)
		openAll(p, paths[:3], 10)
		f.expect(t, map[string]int{"open data/0003": 1, "fill": 0})
		openAll(p, paths[3:4], large)
		if f.count("fill") == 0 {
			t.Error("large files are still left out")
		}
	})
}

func TestWorkStartsSoonerOnlyWhilePrefetchedFilesAreRead(t *testing.T) {
	for read, want := range map[int]int{5: 0, 40: 1} {
		synctest.Test(t, func(t *testing.T) {
			f := newFake()
			first, opened, searched := f.addFiles("first", 50, 10), f.addFiles("opened", 2, 10), f.addFiles("searched", 2, 10)
			f.addFiles("few/below/deeper", 1, 10)
			for i := range fewSubdirectories + 1 {
				f.addFiles(fmt.Sprint("many/", i), 1, 10)
			}
			p := f.start(t, time.Hour)
			openAll(p, first[:3], 10)
			for _, path := range first[3:read] {
				p.Opened(Use{Path: path}, 10)
			}
			openAll(p, opened[:1], 10)
			p.LookedUp(Use{Path: searched[0], Missed: true}, true)
			p.Listed("few", nil, f.listing("few"))
			p.Listed("many", nil, f.listing("many"))
			synctest.Wait()
			f.expect(t, map[string]int{
				"fill opened/0001": want, "list searched": want, "list few/below": want,
				"fill searched/0001": 0, "list few/below/deeper": 0, "list many/0": 0,
			})
		})
	}
}

func TestAttributesAreFetchedAheadOnlyWithATTL(t *testing.T) {
	for ttl, want := range map[time.Duration]int{0: 0, time.Hour: 3 * statsPerLookup} {
		synctest.Test(t, func(t *testing.T) {
			f := newFake()
			paths := f.addFiles("data", 100, 10)
			p := f.start(t, ttl)
			for _, path := range paths[:3] {
				p.LookedUp(Use{Path: path, Missed: true}, true)
			}
			synctest.Wait()
			f.expect(t, map[string]int{"stat": want})
		})
	}
}

// longNames is a listing of that many names of 250 bytes.
func longNames(count int, kind uint32) *inode.Listing {
	entries := make([]origin.DirEntry, count)
	for i := range entries {
		entries[i] = origin.DirEntry{Name: fmt.Sprintf("%0250d", i), Kind: kind}
	}
	return inode.NewListing(entries, nil)
}

func TestWhatIsKeptOfDirectoriesStaysWithinItsBounds(t *testing.T) {
	all, listing := newDirectories(everywhere(time.Hour)), longNames(10_000, syscall.S_IFREG)
	for i := range 30 {
		for range missesBeforeListing {
			all.opened(Use{Path: fmt.Sprint("wide", i, "/file"), Missed: true}, 10, false)
		}
		h, _ := all.next()
		h.done(outcome{listing: listing})
	}
	queued := 0
	for _, d := range all.byPath {
		queued += 250 * len(d.files.names)
	}
	if queued == 0 || queued > maxQueuedNameBytes {
		t.Errorf("the queued names take %d bytes", queued)
	}

	const length = 4000
	for i := range 10_000 {
		all.lookedUp(Use{Path: fmt.Sprint(i, strings.Repeat("d", length), "/file"), Missed: true}, true)
	}
	if kept := max(len(all.byPath), len(all.busy)); kept*length > maxDirectoryBytes {
		t.Errorf("%d directories are kept", kept)
	}
	all.forget()
	if all.bytes != 0 || all.nameBytes != 0 {
		t.Errorf("with nothing kept, %d and %d bytes are counted", all.bytes, all.nameBytes)
	}
}
