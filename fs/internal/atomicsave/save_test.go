package atomicsave

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"syscall"
	"testing"

	"stagefs/fs/internal/journal"
	"stagefs/internal/base/proc"
	"stagefs/internal/origin"
)

const opener, child = proc.Thread(10), proc.Thread(11)

func TestOnlyAWriterThatEndsWellPublishes(t *testing.T) {
	for story, c := range map[string]struct {
		events func(*Save) Verdict
		want   Verdict
	}{
		"the opener writes and closes": {func(s *Save) Verdict {
			s.Wrote(opener, opener, 0, 1)
			return s.ClosedBy(opener, true)
		}, Publish},
		"the opener writes through a mapping and closes": {func(s *Save) Verdict {
			s.Wrote(0, 0, 0, 1)
			return s.ClosedBy(opener, true)
		}, Publish},
		"a shell closes the redirect that its child writes": {func(s *Save) Verdict {
			s.Wrote(child, child, 0, 1)
			return s.ClosedBy(opener, true)
		}, Wait},
		"a child that wrote is killed": {func(s *Save) Verdict {
			s.Wrote(child, child, 0, 1)
			return s.ClosedByKill(child)
		}, Discard},
		"a child that never wrote is killed last": {func(s *Save) Verdict {
			s.ClosedByKill(child)
			return s.Released()
		}, Discard},
		"a child that never wrote is killed after the writer has closed": {func(s *Save) Verdict {
			s.ClosedBy(opener, true)
			s.ClosedByKill(child)
			return s.Released()
		}, Publish},
		"the mount is ended under an open save": {func(s *Save) Verdict { return s.MountEnded(true) }, Discard},
	} {
		if got := c.events(New("temp", opener, origin.Attr{}, origin.Attr{})); got != c.want {
			t.Errorf("when %s, the verdict is %d, not %d", story, got, c.want)
		}
	}
}

func TestEveryStateSurvivesTheJournal(t *testing.T) {
	for state := Writing; state <= Discarded; state++ {
		save := New("temp", opener, origin.Attr{Ctime: 7}, origin.Attr{Mode: syscall.S_IFREG, Ino: 5, Mtime: -3})
		save.Wrote(0, child, 0, 100)
		save.Resized(200)
		save.state = state
		if state == Discarded {
			save.Fail(syscall.EDQUOT)
		}
		var written journal.Fields
		save.Fields(&written)
		read := &Save{}
		read.Fields(&journal.Fields{Bytes: written.Bytes, Reading: true})
		if !reflect.DeepEqual(read, save) {
			t.Errorf("wrote %+v, and read %+v", save, read)
		}
	}
}

func TestGapsAreFoundWhateverTheOrderOfWrites(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		var c coverage
		var written []bool
		for range 12 {
			start, end := random.IntN(12), random.IntN(20)
			written = append(written, make([]bool, max(0, end-len(written)))...)
			if start >= end {
				c.resize(int64(end))
				written = written[:end]
			} else {
				c.add(int64(start), int64(end))
				copy(written[start:end], slices.Repeat([]bool{true}, end-start))
			}
			if c.hasGaps() != slices.Contains(written, false) {
				t.Fatalf("%+v stands for %v", c, written)
			}
		}
	}
}
