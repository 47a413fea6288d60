package usage

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"stagefs/internal/service/control"
)

var start = time.Unix(1000, 0)

// request is the one that a thread makes in that millisecond.
func request(thread, millisecond int, dir string) Request {
	return Request{Thread: uint32(thread), Start: start.Add(time.Duration(millisecond) * time.Millisecond), Took: time.Microsecond, Dir: dir}
}

func TestWorkersSideBySideCountOnceAndProgramsInTurnAddUp(t *testing.T) {
	for name, c := range map[string]struct {
		threadOf func(i int) int
		want     int64
	}{
		"one thread":       {func(int) int { return 1 }, 4000},
		"eight workers":    {func(i int) int { return i % 8 }, 500},
		"programs in turn": {func(i int) int { return i / 5 }, 4000},
	} {
		tally := New(control.TallySpec{})
		for i := range 4000 {
			tally.Asked(request(c.threadOf(i), i, "."), 1)
		}
		if got := tally.Report().Serial.Trips; got < c.want || got > c.want*11/10 {
			t.Errorf("%s: %d trips in a row, want about %d", name, got, c.want)
		}
	}
}

func TestARereadCostsOnlyWhereTheClientDropsItsPages(t *testing.T) {
	for _, size := range []int64{1000, 8 << 20} {
		for dropsPages, passes := range map[bool]int64{false: 1, true: 3} {
			tally, file := New(control.TallySpec{DropsPages: dropsPages}), File{ID: 1, Size: size}
			tally.Opened(request(1, 0, "."), file, false)
			tally.Read(request(1, 1, "."), file, 0, 16<<20)
			tally.Opened(request(1, 2, "."), file, false)
			tally.Opened(request(1, 3, "."), file, false)
			if got := tally.Report().Bytes; got != passes*size {
				t.Errorf("a file of %d bytes, dropsPages %v: %d bytes, want %d", size, dropsPages, got, passes*size)
			}
		}
	}
}

// quiet lists the reported directories in which nothing has changed.
func quiet(tally *Tally) (paths []control.Path) {
	for _, d := range tally.Report().Dirs {
		if !d.Live {
			paths = append(paths, d.Path)
		}
	}
	return paths
}

func TestAChangeShowsInEveryDirectoryAboveItAndARenameInThoseBelow(t *testing.T) {
	tally := New(control.TallySpec{})
	for _, dir := range []string{"data/train", "data/index", "old/data", "linked"} {
		tally.LookedUp(request(1, 0, dir), true)
	}
	tally.Changed(request(1, 0, "data/index/deep/down"))
	tally.Moved("old", "new")
	tally.MustStay("linked", "results")
	if got := quiet(tally); !slices.Equal(got, []control.Path{"data/train"}) {
		t.Errorf("unchanged: %q", got)
	}
}

func TestAChangeIsNotLostAmongTooManyDirectories(t *testing.T) {
	tally := New(control.TallySpec{})
	for i := range maxDirs + 10 {
		tally.LookedUp(request(1, 0, fmt.Sprint("data/", i)), true)
	}
	tally.Changed(request(1, 0, "data/one/more"))
	if got := quiet(tally); len(got) > 0 || len(tally.dirs) > maxDirs {
		t.Errorf("unchanged: %q, with %d directories in memory", got, len(tally.dirs))
	}
}

func TestAnEnvironmentsPackagesWithoutBytecodeAreNamedOnce(t *testing.T) {
	tally := New(control.TallySpec{})
	for _, dir := range []string{"env/lib/site-packages/a", "env/lib/site-packages/b/c", "code", "code/models"} {
		tally.MissedBytecode(dir)
	}
	if got := tally.Report().Uncompiled; !slices.Equal(got, []control.Path{"env/lib/site-packages", "code"}) {
		t.Errorf("uncompiled: %q", got)
	}
}
