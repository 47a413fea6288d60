package atomicsave

import (
	"reflect"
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
			s.WrittenBy(opener, opener)
			return s.ClosedBy(opener, true)
		}, Publish},
		"the opener writes through a mapping and closes": {func(s *Save) Verdict {
			s.WrittenBy(0, 0)
			return s.ClosedBy(opener, true)
		}, Publish},
		"a shell closes the redirect that its child writes": {func(s *Save) Verdict {
			s.WrittenBy(child, child)
			return s.ClosedBy(opener, true)
		}, Wait},
		"a child that wrote is killed": {func(s *Save) Verdict {
			s.WrittenBy(child, child)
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
		if got := c.events(New("temp", "note", opener, origin.Attr{}, origin.Attr{})); got != c.want {
			t.Errorf("when %s, the verdict is %d, not %d", story, got, c.want)
		}
	}
}

func TestEveryStateSurvivesTheJournal(t *testing.T) {
	for state := Writing; state <= Discarded; state++ {
		save := New("temp", "note", opener, origin.Attr{Ctime: 7}, origin.Attr{Mode: syscall.S_IFREG, Ino: 5, Mtime: -3})
		save.WrittenBy(0, child)
		save.Wrote(0, 100)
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

func TestASaveIsMergedWithAnotherWritersFileOnlyWhereThatGivesTheOriginsResult(t *testing.T) {
	file := func(ino uint64, size, mtime int64) origin.Attr {
		return origin.Attr{Mode: syscall.S_IFREG, Ino: ino, Size: size, Mtime: mtime}
	}
	old := file(1, 8, 10)
	for story, c := range map[string]struct {
		off, end int64
		now      origin.Attr
		forLock  bool
		want     Merge
	}{
		"the old file is untouched":                   {4, 6, old, false, Replace},
		"the old file is gone":                        {4, 6, origin.Attr{}, false, Replace},
		"another save ended just before this began":   {0, 2, file(2, 8, 19), false, Replace},
		"this save covers all that the other wrote":   {0, 4, file(2, 4, 21), false, Overlay},
		"the other wrote past this save and old end":  {0, 8, file(1, 16, 21), false, Overlay},
		"old bytes may lie past the end of this save": {0, 4, file(1, 8, 21), false, Conflict},
		"this save has a gap":                         {4, 8, file(1, 4, 21), false, Conflict},
		"an empty save joins the holder of a lock":    {0, 0, file(2, 4, 21), true, Overlay},
		"old bytes may remain under a lock":           {0, 0, file(1, 10, 21), true, Conflict},
	} {
		save := New("temp", "note", opener, origin.Attr{Ctime: 20}, old)
		save.Wrote(c.off, c.end)
		if got := save.MergeWith(c.now, c.forLock); got != c.want {
			t.Errorf("when %s, the merge is %d, not %d", story, got, c.want)
		}
	}
}
