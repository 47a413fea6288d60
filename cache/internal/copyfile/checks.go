package copyfile

import (
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

// settleTime is longer than the tick of any file system's clock.
const settleTime = time.Second

// Checks remembers which chunks of a copy have matched their checksums, and which this client has
// written, for as long as the file keeps its ctime and the client its session with the ledger. It
// outlives a [File], so that each client checks a chunk of a whole copy once.
type Checks struct {
	ctime   int64
	session uint32
	// era counts the times that all this was forgotten. Bytes that were read within one era are
	// the bytes that a check in that era saw.
	era     uint32
	checked chunkSet
	written chunkSet // still checked at their first use
}

// observe starts a new era if the file has changed. A file without its stamp may be in the middle
// of a write, which a coarse clock would hide, so it has to settle first.
func (c *Checks) observe(st *unix.Stat_t, id uint64, session uint32) {
	ctime := st.Ctim.Nano()
	settled := store.Stamped(st, id) || time.Since(time.Unix(0, ctime)) > settleTime
	if ctime != c.ctime || session != c.session || !settled {
		*c = Checks{ctime: ctime, session: session, era: c.era + 1}
	}
}

// doubt has every chunk checked again. Our own write moves the ctime, and so hides any that overlaps it.
func (c *Checks) doubt() {
	c.checked = chunkSet{}
	c.era++
}

func (c *Checks) isSound(chunk int64) bool { return c.checked.has(chunk) || c.written.has(chunk) }

// chunkSet is a bitmap that allocates nothing for a file of up to 64 chunks.
type chunkSet struct {
	first uint64
	later map[int64]uint64
}

func (s *chunkSet) isEmpty() bool { return s.first == 0 && s.later == nil }

func (s *chunkSet) has(chunk int64) bool {
	word := s.first
	if chunk >= 64 {
		word = s.later[chunk/64]
	}
	return word&(1<<(chunk%64)) != 0
}

func (s *chunkSet) add(chunk int64) {
	if chunk < 64 {
		s.first |= 1 << chunk
		return
	}
	if s.later == nil {
		s.later = map[int64]uint64{}
	}
	s.later[chunk/64] |= 1 << (chunk % 64)
}
