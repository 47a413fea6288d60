package prefetch

import (
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"stagefs/internal/origin"
)

// visit lists the root and its first subdirectories, and with stats looks up their files.
func visit(f *fake, p *Prefetcher, count int, stats bool) {
	top := f.listing(".")
	p.Listed(".", nil, top)
	for dir := range top.After(0) {
		if count == 0 {
			break
		}
		count--
		p.Listed(dir.Name, nil, f.listing(dir.Name))
		for file := range f.listing(dir.Name).After(0) {
			if stats {
				p.LookedUp(Use{Path: join(dir.Name, file.Name)}, true)
			}
		}
	}
	synctest.Wait()
}

func TestAWalkIsFollowedOnceItHasFinishedTwoDirectories(t *testing.T) {
	for _, tt := range []struct {
		name, below string
		ttl         time.Duration
		visited     int
		stats       bool
		wantLists   int
		wantStats   bool
	}{
		{name: "too early", ttl: time.Hour, visited: 2},
		{name: "find", ttl: time.Hour, visited: 3, wantLists: listingsPerStep},
		{name: "du", ttl: time.Hour, visited: 3, stats: true, wantLists: listingsPerStep, wantStats: true},
		{name: "no TTL", visited: 3, stats: true},
		{name: "import leaves subdirectories out", below: "/tests", ttl: time.Hour, visited: 10},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFake()
				for i := range 50 {
					f.addFiles(fmt.Sprint("dir", i, tt.below), 4, 10)
				}
				visit(f, f.start(t, tt.ttl), tt.visited, tt.stats)
				f.expect(t, map[string]int{"list": tt.wantLists, "open": 0})
				if stats := f.count("stat") - tt.wantLists; (stats > 0) != tt.wantStats {
					t.Errorf("%d attributes were fetched", stats)
				}
			})
		})
	}
}

func TestAWalkLeavesLargeDirectoriesToItsProgram(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		for i := range 50 {
			f.add(fmt.Sprint("dir", i), origin.Attr{Mode: syscall.S_IFDIR, Size: largeDirectory + 1})
		}
		visit(f, f.start(t, time.Hour), 3, false)
		f.expect(t, map[string]int{"stat": listingsPerStep, "list": 0})
	})
}

func TestTheQueuesOfAWalkStayWithinTheirBounds(t *testing.T) {
	var w walk
	w.inOrder = statsInARow
	dirs, files := longNames(50_000, syscall.S_IFDIR), longNames(50_000, syscall.S_IFREG)
	for range 3 {
		w.listedAhead("dirs", outcome{listing: dirs})
		w.listedAhead("files", outcome{listing: files})
	}
	for _, queue := range []pathDeque{w.toList, w.toStat} {
		if bytes := 250 * len(queue.paths); bytes == 0 || bytes > maxWalkQueueBytes {
			t.Errorf("a queue takes %d bytes", bytes)
		}
	}
	for i := range maxRemembered + 1 {
		w.expand(fmt.Sprint(i))
	}
	if len(w.expanded) > maxRemembered {
		t.Errorf("%d directories are remembered", len(w.expanded))
	}
}
