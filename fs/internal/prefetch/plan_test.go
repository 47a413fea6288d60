package prefetch

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"

	"stagefs/cache"
	"stagefs/internal/origin"
)

type warnings struct {
	mu   sync.Mutex
	list []error
}

func (w *warnings) add(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.list = append(w.list, err)
}

func TestAPlanCopiesEachFileOnceHoweverItIsReached(t *testing.T) {
	f := newFake()
	f.addFiles("data/train", 30, 10)
	f.addFiles("blobs", 2, largeFile+1)
	f.addFiles("unasked", 2, 10)
	f.addLink("data/relative", "../blobs/0000")
	f.addLink("data/absolute", root+"/blobs")
	f.addLink("blobs/back", "../data/train")
	f.addLink("data/up", "..")
	f.addLink("data/loop", "loop")
	f.addLink("data/nowhere", "missing")
	var w warnings
	plan := f.start(t, time.Hour).Plan(t.Context(), []string{"data/train/0001", "data", "data"}, w.add)
	plan.Run(t.Context(), true)
	want := Progress{Files: 32, Bytes: 300 + 2*(largeFile+1)}
	if plan.Files != want.Files || plan.Bytes != want.Bytes || plan.Progress() != want || len(w.list) > 0 {
		t.Errorf("planned %d files, did %+v, and warned of %v", plan.Files, plan.Progress(), w.list)
	}
	f.expect(t, map[string]int{"fill": 32, "pin": 32, "open": 32, "close": 32})
}

func TestAPlanGoesOnPastAMissingPathAndALinkThatLeavesTheMount(t *testing.T) {
	f := newFake()
	f.addFiles("data", 2, 10)
	delete(f.attrs, "data/0001") // It goes after its directory was listed.
	f.addLink("data/python", "/usr/bin/python")
	var w warnings
	plan := f.start(t, 0).Plan(t.Context(), []string{"missing", "data"}, w.add)
	plan.Run(t.Context(), false)
	if got := plan.Progress(); got != (Progress{Files: 1, Bytes: 10, Failed: 1}) {
		t.Errorf("did %+v", got)
	}
	all := errors.Join(w.list...)
	if len(w.list) != 2 || !errors.Is(all, syscall.ENOENT) || !strings.Contains(all.Error(), `"/usr/bin/python", outside the mount`) {
		t.Errorf("warned of %v", all)
	}
}

func TestAPlanCountsFilesWithoutRoomAsSkipped(t *testing.T) {
	f := newFake()
	f.addFiles("data", 3, 10)
	f.full = true
	plan := f.start(t, 0).Plan(t.Context(), []string{"."}, func(err error) { t.Error(err) })
	plan.Run(t.Context(), true)
	if got := plan.Progress(); got != (Progress{Skipped: 3}) || f.count("pin") > 0 {
		t.Errorf("did %+v, and pinned %d files", got, f.count("pin"))
	}
}

func TestAllPlansShareOneBudgetOfMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const named = 2 * 1000 * 2 * stringHeader // what two plans take for the names alone
		defer func(real *semaphore.Weighted) { planMemory = real }(planMemory)
		planMemory = semaphore.NewWeighted(int64(named) + 5000)
		f := newFake()
		paths := f.addFiles("data", 1000, 1)
		var w warnings
		first, endFirst := context.WithCancel(t.Context())
		f.start(t, 0).Plan(first, paths, func(err error) { t.Error(err) })

		other := f.start(t, 0)
		second, endSecond := context.WithCancel(t.Context())
		plan := other.Plan(second, paths, w.add)
		plan.Run(second, false)
		got := plan.Progress()
		if got.Skipped == 0 || got.Files+got.Skipped != 1000 || len(w.list) != 1 || !errors.Is(w.list[0], errPlanMemory) {
			t.Errorf("beside another plan, it did %+v and warned of %v", got, w.list)
		}

		endFirst()
		endSecond()
		synctest.Wait()
		if !planMemory.TryAcquire(int64(named) + 5000) {
			t.Error("the plans kept memory after their end")
		}
	})
}

func TestPlansLeaveWorkersForProgramsAndEndWhenCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		f.addFiles("large", 20, largeFile+1)
		f.addFiles("small", 200, 10)
		read := f.addFiles("read", 10, 10)
		ctx, cancel := context.WithCancel(t.Context())
		f.onFill = func(request cache.Fill) {
			if request.Reason == cache.Requested {
				<-ctx.Done()
			}
		}
		p := f.start(t, time.Hour)
		var plans []*Plan
		for _, dir := range []string{"large", "large", "small", "small", "small", "small"} {
			plans = append(plans, p.Plan(ctx, []string{dir}, func(error) {}))
		}
		var running sync.WaitGroup
		for i, plan := range plans {
			running.Go(func() { plan.Run(ctx, false) })
			synctest.Wait()
			if i == 1 {
				f.expect(t, map[string]int{"fill": largeWorkers})
			}
		}
		f.expect(t, map[string]int{"fill": planWorkers})
		openAll(p, read[:missesBeforeListing], 10)
		f.expect(t, map[string]int{"fill read/0009": 1})
		cancel()
		running.Wait()
		f.expect(t, map[string]int{"close": f.count("open")})
	})
}

func TestAPlanHoldsOneLargeDirectoryAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer func(real *semaphore.Weighted) { planMemory = real }(planMemory)
		planMemory = semaphore.NewWeighted(100_000) // This is enough for the paths, and one listing of 40,000 bytes.
		f := newFake()
		dirs := []string{"a", "b", "c", "d"}
		for _, dir := range dirs {
			f.add(dir, origin.Attr{Mode: syscall.S_IFDIR, Size: largeDirectory + 1})
			f.addFiles(dir, 2000, 1)
		}
		f.onList = func() { time.Sleep(time.Second) }
		plan := f.start(t, 0).Plan(t.Context(), dirs, func(err error) { t.Error(err) })
		if plan.Files != 8000 {
			t.Errorf("planned %d files", plan.Files)
		}
	})
}

func TestAPlanFindsEveryFileOfADirectoryThatComesInSeveralListings(t *testing.T) {
	const files = 100
	f := newFake()
	f.addFiles("data", files, 1)
	f.splits = true
	plan := f.start(t, 0).Plan(t.Context(), []string{"data"}, func(err error) { t.Error(err) })
	if plan.Files != files || f.count("list") < 2 {
		t.Errorf("planned %d files from %d listings", plan.Files, f.count("list"))
	}
}

func TestPackedPathsComeBackInOrderAndTakeLittleMemory(t *testing.T) {
	paths := newFake().addFiles(strings.Repeat("long/", 40)+"train", 1000, 1)
	paths = append(paths, "a", "a/b", "a", "\xff")
	var packed packedPaths
	charged := 0
	for _, path := range paths {
		packed.push(path, func(bytes int) bool { charged += bytes; return true })
		packed.push("refused", func(int) bool { return false })
	}
	if got := slices.Collect(packed.all()); !slices.Equal(got, paths) || packed.pop() != paths[0] {
		t.Errorf("got %q", got)
	}
	if charged > 5*len(paths) {
		t.Errorf("%d paths take %d bytes", len(paths), charged)
	}
}
