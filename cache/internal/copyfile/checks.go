package copyfile

import (
	"time"

	"github.com/bits-and-blooms/bitset"
	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

// Checks remembers which chunks of a copy have matched their checksums, and which this client has
// written, for as long as the file keeps its ctime and the client its session with the ledger. It
// outlives a [File], so that each client checks a chunk of a whole copy once.
type Checks struct {
	ctime   int64
	session uint32
	// era counts the times that all this was forgotten. Bytes that were read within one era are
	// the bytes that a check in that era saw.
	era     uint32
	checked bitset.BitSet
	written bitset.BitSet // still checked at their first use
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
	c.checked = bitset.BitSet{}
	c.era++
}

func (c *Checks) isSound(chunk int64) bool { return c.isChecked(chunk) || c.written.Test(uint(chunk)) }

func (c *Checks) isChecked(chunk int64) bool { return c.checked.Test(uint(chunk)) }

// maxRemembered is the chunks of 16 TiB. A sparse file may be far larger, and its bitmap would not
// fit in memory. Its later chunks are checked at every read.
const maxRemembered = 1 << 24

func remember(chunks *bitset.BitSet, chunk int64) {
	if chunk < maxRemembered {
		chunks.Set(uint(chunk))
	}
}
