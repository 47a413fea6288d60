package copyfile

import (
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

// settleTime is longer than the tick of any file system's clock.
const settleTime = time.Second

// Checks remembers which chunks of a copy have matched their checksums, for as long as the file
// keeps its ctime. It outlives a [File], so that each process checks a chunk once.
type Checks struct {
	ctime int64
	// era counts the changes that were not this process's own. Bytes that were read within one
	// era are the bytes that a check in that era saw.
	era   uint32
	first uint64
	later map[int64]uint64
}

func (c *Checks) has(chunk int64) bool {
	word := c.first
	if chunk >= 64 {
		word = c.later[chunk/64]
	}
	return word&(1<<(chunk%64)) != 0
}

func (c *Checks) add(chunk int64) {
	if chunk < 64 {
		c.first |= 1 << chunk
		return
	}
	if c.later == nil {
		c.later = map[int64]uint64{}
	}
	c.later[chunk/64] |= 1 << (chunk % 64)
}

// observe starts a new era if the file has changed. A file without its stamp may be in the middle
// of a write, which a coarse clock would hide, so it has to settle first.
func (c *Checks) observe(st *unix.Stat_t, id uint64) {
	ctime := st.Ctim.Nano()
	settled := store.Stamped(st, id) || time.Since(time.Unix(0, ctime)) > settleTime
	if ctime != c.ctime || !settled {
		*c = Checks{ctime: ctime, era: c.era + 1}
	}
}
