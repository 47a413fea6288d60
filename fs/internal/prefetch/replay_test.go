package prefetch

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"stagefs/cache"
)

// runJob runs a job with a trace, after the replay has done what it can.
func runJob(t *testing.T, f *fake, file string, ttl time.Duration, job func(p *Prefetcher)) {
	p := f.start(t, ttl)
	p.StartTrace(file, true, nil)
	synctest.Wait()
	job(p)
	p.EndTrace()()
	synctest.Wait()
}

func TestTheNextStartFetchesWhatTheLastUsedAndOpensALargeFileOnce(t *testing.T) {
	for ttl, metadata := range map[time.Duration]int{0: 0, time.Hour: 1} {
		synctest.Test(t, func(t *testing.T) {
			const size = 10 * cache.ChunkSize
			f, file := newFake(), filepath.Join(t.TempDir(), "job.trace")
			small, library := f.addFiles("small", 40, 10), f.addFiles("lib", 1, size)[0]
			runJob(t, f, file, time.Hour, func(p *Prefetcher) {
				p.LookedUp(Use{Path: "missing"}, false)
				p.Listed("lib", nil, f.listing("lib"))
				for _, path := range small[:20] {
					p.Opened(Use{Path: path}, 10)
				}
				p.Opened(Use{Path: library}, size)
				p.Read(library, size, 5*cache.ChunkSize-1, 2)
			})
			f.expect(t, map[string]int{"open": 0})
			runJob(t, f, file, ttl, func(*Prefetcher) {})
			f.expect(t, map[string]int{
				"stat missing": metadata, "list lib": metadata,
				"fill": 23, "prepare": 23, "fill lib/0000": 3, "open": 21, "close": 21,
			})
		})
	}
}

func TestAReplayGoesOnOnlyAsTheJobFollowsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, allowed = 100 * cache.ChunkSize, replayCredit / cache.ChunkSize
		f, file := newFake(), filepath.Join(t.TempDir(), "job.trace")
		path := f.addFiles("lib", 1, size)[0]
		// A trace leaves out a file that is read in order.
		readScattered := func(p *Prefetcher, chunks int64) {
			for i := range chunks {
				p.Read(path, size, i*37%100*cache.ChunkSize, cache.ChunkSize)
			}
		}
		runJob(t, f, file, 0, func(p *Prefetcher) { readScattered(p, 100) })
		runJob(t, f, file, 0, func(p *Prefetcher) {
			f.expect(t, map[string]int{"fill": allowed})
			readScattered(p, 5)
			synctest.Wait()
			f.expect(t, map[string]int{"fill": allowed + 10, "close": 0})
		})
		f.expect(t, map[string]int{"open": 1, "close": 1})
	})
}
