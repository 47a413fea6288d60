package stagein

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// keepInUse protects a source from a purge by access time, to which a file that jobs only read from trees looks
// unused. The first job of each week reads a byte of every file that nobody has read for a week. The
// manifest's mtime says in which week that was last done, since an origin may keep no access times.
func (s *source) keepInUse(wanted *listing, last finished) {
	if last.hold == nil {
		return
	}
	now := time.Now()
	info, err := os.Lstat(last.Manifest())
	if err != nil || info.ModTime().Truncate(week).Equal(now.Truncate(week)) {
		return
	}
	readers := newCrew(s.ctx, callsAtOnce())
	defer readers.dismiss()
	err = readers.each(len(wanted.entries), func(i int) error {
		e := wanted.entries[i]
		unread := e.attr.Atime < now.Add(-week).UnixNano()
		if unread && e.attr.IsRegular() && !e.denied && !e.attr.MayBeOnTape() {
			s.readByte(e.path)
		}
		return nil
	})
	if err == nil {
		_ = os.Chtimes(last.Manifest(), now, now)
	}
}

func (s *source) readByte(path string) {
	opened, err := s.origin.Open(s.caller, named(path), unix.O_RDONLY, origin.Mode{})
	if err != nil {
		return
	}
	defer opened.File.Close()
	if data, err := opened.File.Read(s.caller, 0, 1, origin.AsKnown); err == nil {
		data.Free()
	}
}
