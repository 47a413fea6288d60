package save

import (
	"reflect"
	"syscall"
	"testing"

	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
	"stagefs/internal/sys/proc"
)

const opener, child = proc.Thread(10), proc.Thread(11)

func TestOnlyAWriterThatEndsWellPublishes(t *testing.T) {
	for story, c := range map[string]struct {
		events func(*Save) verdict
		want   verdict
	}{
		"the opener writes and closes": {func(s *Save) verdict {
			s.writtenBy(opener, opener)
			return s.closedBy(opener, true)
		}, verdictPublish},
		"the opener writes through a mapping and closes": {func(s *Save) verdict {
			s.writtenBy(0, 0)
			return s.closedBy(opener, true)
		}, verdictPublish},
		"a shell closes the redirect that its child writes": {func(s *Save) verdict {
			s.writtenBy(child, child)
			return s.closedBy(opener, true)
		}, verdictWait},
		"a child that wrote is killed": {func(s *Save) verdict {
			s.writtenBy(child, child)
			return s.closedByKill(child)
		}, verdictDiscard},
		"a child that never wrote is killed last": {func(s *Save) verdict {
			s.closedByKill(child)
			return s.released()
		}, verdictDiscard},
		"a child that never wrote is killed after the writer has closed": {func(s *Save) verdict {
			s.closedBy(opener, true)
			s.closedByKill(child)
			return s.released()
		}, verdictPublish},
		"the mount is ended under an open save": {func(s *Save) verdict { return s.mountEnded(true) }, verdictDiscard},
	} {
		if got := c.events(newSave("temp", "note", opener, origin.Attr{}, origin.Attr{})); got != c.want {
			t.Errorf("when %s, the verdict is %d, not %d", story, got, c.want)
		}
	}
}

func TestEveryStateSurvivesTheJournal(t *testing.T) {
	for state := writing; state <= torn; state++ {
		save := newSave("temp", "note", opener, origin.Attr{Ctime: 7}, origin.Attr{Mode: syscall.S_IFREG, Ino: 5, Mtime: -3})
		save.writtenBy(0, child)
		save.wrote(0, 100)
		save.resized(200)
		save.state = state
		var written journal.Fields
		save.fields(&written)
		read := &Save{}
		read.fields(&journal.Fields{Bytes: written.Bytes, Reading: true})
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
		why      occasion
		want     merge
	}{
		"the old file is untouched":                   {4, 6, old, forName, mergeReplace},
		"the old file is gone":                        {4, 6, origin.Attr{}, forName, mergeReplace},
		"another save ended just before this began":   {0, 2, file(2, 8, 19), forName, mergeReplace},
		"this save covers all that the other wrote":   {0, 4, file(2, 4, 21), forName, mergeOverlay},
		"the other wrote past this save and old end":  {0, 8, file(1, 16, 21), forName, mergeOverlay},
		"old bytes may lie past the end of this save": {0, 4, file(1, 8, 21), forName, mergeConflict},
		"this save has a gap":                         {4, 8, file(1, 4, 21), forName, mergeConflict},
		"an empty save joins the holder of a lock":    {0, 0, file(2, 4, 21), forLock, mergeOverlay},
		"the next open empties the file anyway":       {0, 4, file(1, 8, 21), forTruncation, mergeOverlay},
		"old bytes may remain under a lock":           {0, 0, file(1, 10, 21), forLock, mergeConflict},
	} {
		save := newSave("temp", "note", opener, origin.Attr{Ctime: 20}, old)
		save.wrote(c.off, c.end)
		if got := save.mergeWith(c.now, c.why); got != c.want {
			t.Errorf("when %s, the merge is %d, not %d", story, got, c.want)
		}
	}
}
