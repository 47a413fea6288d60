package cache

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/ballast"
	"stagefs/cache/internal/wire"
)

// prefetch fills a path, displacing what it must, and reports whether there was room.
func prefetch(t *testing.T, s *server, room Room, path string, source *memory) bool {
	t.Helper()
	complete, err := s.Fill(Fill{Path: path, Version: source.version(), Source: source, Reason: Requested, Room: room})
	must(t, err)
	return complete
}

func copies(c *Cache) []Copy { return slices.Collect(c.Copies("/")) }

func newScratch(t *testing.T, s *server, size int64, resume bool) *Scratch {
	t.Helper()
	fd, err := unix.Open(filepath.Join(t.TempDir(), "ballast"), unix.O_RDWR|unix.O_CREAT, 0o600)
	must(t, err)
	scratch, err := s.Scratch(fd, Size{Bytes: size}, resume)
	must(t, err)
	return scratch
}

// hungFetch starts a read whose source does not answer until the returned function is called.
func hungFetch(t *testing.T, s *server, path string, source *memory, failure error) (finish func()) {
	entered, answer := make(chan struct{}), make(chan struct{})
	hung := &memory{data: source.data, failure: failure, hang: sync.OnceFunc(func() {
		close(entered)
		<-answer
	})}
	var reading sync.WaitGroup
	reading.Go(func() {
		r := s.Open(path, hung.version(), hung)
		defer r.Close()
		_ = r.ReadAt(make([]byte, 10), 0, patient)
	})
	<-entered
	finish = sync.OnceFunc(func() {
		close(answer)
		reading.Wait()
	})
	t.Cleanup(finish)
	return finish
}

func TestServersThatReadTogetherFetchEachChunkOnce(t *testing.T) {
	t.Parallel()
	d, source := startDaemon(t, 64<<20), newSource(1, 24*ChunkSize+5)
	var readers sync.WaitGroup
	for i := range 3 {
		s := d.connect(fmt.Sprint(i))
		readers.Go(func() { readAll(t, s, "/o/shard", source) })
	}
	readers.Wait()
	if fetched := source.fetched.Load(); fetched != int64(len(source.data)) {
		t.Errorf("fetched %d bytes of %d", fetched, len(source.data))
	}
}

func TestOneServersCopyAndForgetAreSeenByAnother(t *testing.T) {
	t.Parallel()
	d, source := startDaemon(t, 64<<20), newSource(1, 100)
	a, b := d.connect("a"), d.connect("b")
	b.Load("/o/file")
	readAll(t, a, "/o/file", source)
	eventually(t, "b has the copy", func() bool { return b.Has("/o/file", source.version()) })
	a.Forget("/o/file")
	eventually(t, "b has lost it", func() bool { return !b.Has("/o/file", source.version()) })
	eventually(t, "its file is removed", func() bool { return b.State().Files == 0 })
}

func TestAfterOneListingADirectoryIsReadWithoutTheLedger(t *testing.T) {
	t.Parallel()
	d, source := startDaemon(t, 64<<20), newSource(1, 100)
	a, b := d.connect("a"), d.connect("b")
	const files = 2100 // More than one page.
	for i := range files {
		readAll(t, a, fmt.Sprint("/o/", i), source)
	}
	a.link.Sync()
	b.Load("/o/0")
	defer b.stall()()
	for i := range files {
		path := fmt.Sprint("/o/", i)
		b.Load(path)
		if !b.Has(path, source.version()) || readAll(t, b, path, source) != 0 {
			t.Fatalf("%s was not served from the cache", path)
		}
	}
}

func TestAStoppedLedgerIsWaitedForOnceAndThenUsedAgain(t *testing.T) {
	t.Parallel()
	d, source := startDaemon(t, 64<<20), newSource(1, 100)
	s := d.connect("a")
	resume := s.stall()
	for i := range 500 { // With a wait for each, the test would run out of time.
		readAll(t, s, fmt.Sprint("/o/", i, "/file"), source)
	}
	if s.State().Fault == "" || s.HasRoom(1) {
		t.Error("the ledger's silence does not show")
	}
	scratch := newScratch(t, s, 1<<20, false)
	defer scratch.Close()
	resume()
	eventually(t, "caching resumes", func() bool { return readAll(t, s, "/o/later", source) == 0 })
	eventually(t, "late grants are given back, and the scratch is known", func() bool {
		stats := d.ledger().State()
		return stats.Reserved == 0 && stats.Files == 1 && stats.Scratch == 1<<20
	})
}

func TestTheFillOfAKilledServerIsGivenToAnother(t *testing.T) {
	t.Parallel()
	d, source := startDaemon(t, 64<<20), newSource(1, 100)
	a, b := d.connect("a"), d.connect("b")
	hungFetch(t, a, "/o/file", source, unix.EIO)
	a.disconnect()
	eventually(t, "b caches the file", func() bool { return readAll(t, b, "/o/file", source) == 0 })
	eventually(t, "nothing stays reserved", func() bool { return b.State().Reserved == 0 })
}

func TestAStalledFillIsGivenToAnotherAndSpoilsNothingWhenItWakes(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]error{"and writes": nil, "and fails": unix.EIO} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, source := startDaemon(t, 64<<20), newSource(1, 4*ChunkSize)
			a, b := d.connect("a"), d.connect("b")
			finish := hungFetch(t, a, "/o/file", source, failure)
			resume := a.stall()
			readAll(t, b, "/o/file", source)
			b.Save()
			before := b.State()
			finish()
			resume()
			a.awaitLedger(t)
			for _, s := range []*server{a, b} {
				if fetched := readAll(t, s, "/o/file", source); fetched != 0 {
					t.Errorf("fetched %d bytes again", fetched)
				}
			}
			r := b.Open("/o/file", source.version(), source)
			defer r.Close()
			eventually(t, "it is offered for passthrough", func() bool { return isOffered(r) })
			if after := b.State(); after.Reserved != 0 || after.Used > before.Used+ChunkSize/2 {
				t.Errorf("%+v became %+v", before, after)
			}
		})
	}
}

func TestAKilledServersPinsAndScratchLastAsLongAsItsMount(t *testing.T) {
	t.Parallel()
	d, source := startDaemon(t, 64<<20), newSource(1, 100)
	other := d.connect("other")
	endMount := d.lockMount("a")
	a := d.connect("a")
	readAll(t, a, "/o/pinned", source)
	readAll(t, a, "/o/open", source)
	a.Open("/o/open", source.version(), source)
	a.Keep("/o/pinned", true)
	newScratch(t, a, 1<<20, false)
	a.disconnect()
	eventually(t, "its hold ends", func() bool { return other.Evict([]string{"/o/open"}).Files == 1 })
	newScratch(t, other, 1<<20, false).Close() // This makes the ledger look for dead mounts.
	if done, stats := d.ledger().Clean(), d.ledger().State(); done.InUse != 1 || stats.Scratch != 1<<20 {
		t.Errorf("without a server: %+v, %+v", done, stats)
	}

	next := d.connect("a")
	newScratch(t, next, 1<<20, true)
	next.link.Sync()
	if stats := next.State(); stats.Scratch != 1<<20 {
		t.Errorf("the next server's scratch makes it %d bytes", stats.Scratch)
	}
	next.disconnect()
	endMount()
	eventually(t, "all ends with the mount", func() bool { return d.ledger().Clean().InUse == 0 && other.State().Scratch == 0 })
}

func TestANewLedgerEvictsNothingUntilEveryLiveMountHasDeclared(t *testing.T) {
	t.Parallel()
	d, source := startDaemon(t, 4<<20), newSource(1, ChunkSize)
	<-d.ledger().Ready()
	d.lockMount("slow")
	slow, quick := d.connect("slow"), d.connect("quick")
	for _, path := range []string{"/o/pinned", "/o/open", "/o/idle"} {
		readAll(t, slow, path, source)
	}
	slow.Keep("/o/pinned", true)
	defer slow.Open("/o/open", source.version(), source).Close()
	defer newScratch(t, slow, 1<<20, false).Close()
	reconnect := slow.disconnect()
	d.stop()
	if fetched := readAll(t, slow, "/o/idle", source); fetched != 0 {
		t.Errorf("without a ledger, a cached file cost %d bytes", fetched)
	}
	d.start()

	eventually(t, "quick is back", func() bool {
		_, err := quick.link.Call(wire.Call{}, longCall)
		return err == nil && quick.State().Files == 3
	})
	readAll(t, quick, "/o/new", source)
	if stats := quick.State(); stats.Evictions != 0 {
		t.Errorf("%d files were evicted before slow had declared", stats.Evictions)
	}
	reconnect()
	room := quick.Room()
	first, second := prefetch(t, quick, room, "/o/new", source), prefetch(t, quick, room, "/o/newer", source)
	var left []string
	for _, found := range copies(quick.Cache) {
		left = append(left, found.Path)
	}
	slices.Sort(left)
	if !first || second || !slices.Equal(left, []string{"/o/new", "/o/open", "/o/pinned"}) || quick.State().Scratch != 1<<20 {
		t.Errorf("%v are cached, with %+v", left, quick.State())
	}
}

func TestAFillThatOutlivesItsLedgerLeavesNoUnchargedFile(t *testing.T) {
	t.Parallel()
	d, source := startDaemon(t, 64<<20), newSource(1, ChunkSize)
	s := d.connect("a")
	finish := hungFetch(t, s, "/o/file", source, nil)
	d.stop()
	d.start()
	s.awaitLedger(t)
	finish()
	eventually(t, "the file is removed or charged", func() bool {
		s.link.Sync()
		return allocated(filepath.Join(d.dir, "data")) <= s.State().Used+ChunkSize/2
	})
	eventually(t, "the path is cached", func() bool { return readAll(t, s, "/o/file", source) == 0 })
}

func TestACopyEvictedUnderAReaderIsAMissAndAnOpenFileKeepsItsCharge(t *testing.T) {
	t.Parallel()
	d, source := startDaemon(t, 64<<20), newSource(1, 2*ChunkSize)
	a := d.connect("a")
	readAll(t, a, "/o/unread", source)
	readAll(t, a, "/o/reading", source)
	awaitIdle(t, a.Cache)
	defer a.stall()() // The ledger hears of neither hold.
	unread, reading := a.Open("/o/unread", source.version(), source), a.Open("/o/reading", source.version(), source)
	defer unread.Close()
	defer reading.Close()
	readChunks(t, reading, source, 0)
	if done := d.ledger().Clean(); done.Files != 1 || done.InUse != 1 || d.ledger().State().Used < 2*ChunkSize {
		t.Errorf("got %+v and %+v", done, d.ledger().State())
	}
	if readChunks(t, unread, source, 1) == 0 || readChunks(t, reading, source, 1) != 0 {
		t.Error("the evicted copy was read, or the open one was not")
	}
}

func TestAServerLeavesAnotherUsersDirectoryAlone(t *testing.T) {
	t.Parallel()
	d, source := startDaemon(t, 64<<20), newSource(1, 100)
	s := d.connect("a")
	if os.Chown(d.dir, os.Geteuid()+1, -1) != nil {
		t.Skip("giving a directory away needs root")
	}
	readAll(t, s, "/o/file", source)
	if _, err := os.Stat(filepath.Join(d.dir, "data")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("something was written there: %v", err)
	}
}

func TestAResumedScratchKeepsTheInodesThatItWasGranted(t *testing.T) {
	t.Parallel()
	fd, err := unix.Open(filepath.Join(t.TempDir(), "ballast"), unix.O_RDWR|unix.O_CREAT, 0o600)
	must(t, err)
	if unix.Fsetxattr(fd, "c.probe", []byte("1"), 0) != nil {
		t.Skip("this disk has no extended attributes")
	}
	ballast.New(fd, 0).SetFileLimit(17)
	scratch, err := startDaemon(t, 64<<20).connect("a").Scratch(fd, Size{Bytes: 1 << 20}, true)
	must(t, err)
	defer scratch.Close()
	if limit, _ := scratch.Files(); limit != 17 {
		t.Errorf("it has %d inodes", limit)
	}
}

func TestAScratchRefusesFilesPastItsPromise(t *testing.T) {
	t.Parallel()
	scratch := newScratch(t, startDaemon(t, 64<<20).connect("a"), 64<<10, false)
	defer scratch.Close()
	create := func() error {
		scratch.AddFiles(1)
		return nil
	}
	limit, _ := scratch.Files()
	for range limit {
		must(t, scratch.SpendFile(create))
	}
	if err := scratch.SpendFile(create); limit < 16 || !errors.Is(err, ErrScratchFull) {
		t.Errorf("file %d gave %v", limit+1, err)
	}
	scratch.AddFiles(-1)
	must(t, scratch.SpendFile(create))
}

func TestAMountThatLeavesGivesUpItsPinsAndItsRank(t *testing.T) {
	t.Parallel()
	d, source := startDaemon(t, 3<<20), newSource(1, ChunkSize)
	first, second := d.connect("first"), d.connect("second")
	readAll(t, first, "/o/pinned", source)
	readAll(t, first, "/o/used", source)
	first.Keep("/o/pinned", true)
	first.Leave()
	for _, path := range []string{"/o/new", "/o/newer"} {
		readAll(t, second, path, source)
		if !second.Has(path, source.version()) {
			t.Errorf("%s got no room at its first read", path)
		}
	}
}
