package evict

const (
	ways = 16 // records in a bucket

	// The history grows to this many records (32 MiB), or to two for each tracked item if that is
	// more. The items alone are no bound: a million small files may replace ten large ones.
	baseRecords = 1 << 21

	// A loop longer than the history would push out every record before its next miss, and never
	// get in. So the first few ways of a full bucket are open to only one newcomer in many.
	stickyWays = 2
	stickyOdds = 128
)

// record holds a key's last two misses in 16 bytes. Its ticks have 48 bits, which last nine years
// at a million calls a second.
type record struct {
	hash                  uint32
	lastLow, earlierLow   uint32
	lastHigh, earlierHigh uint16
}

func newRecord(hash uint32, last, earlier tick) record {
	return record{hash, uint32(last), uint32(earlier), uint16(last >> 32), uint16(earlier >> 32)}
}

func (r *record) last() tick    { return tick(r.lastHigh)<<32 | tick(r.lastLow) }
func (r *record) earlier() tick { return tick(r.earlierHigh)<<32 | tick(r.earlierLow) }

type bucket [ways]record

// history is a hash table of misses that may forget some, and (rarely) take one key for another.
// Either only moves the moment at which something is admitted.
type history struct {
	buckets []bucket // a power of two of them
	base    int      // baseRecords, which a test lowers
}

func newHistory() history {
	return history{buckets: make([]bucket, 16), base: baseRecords}
}

func (h *history) find(hash uint32) *record {
	b := h.bucket(hash)
	for i := range b {
		if b[i].hash == hash {
			return &b[i]
		}
	}
	return nil
}

// note records a miss. Every item has been used since horizon, so a miss before that can never
// displace one, and its record is free.
func (h *history) note(key uint64, now, horizon tick, tracked int) {
	hash := mix(key)
	if r := h.find(hash); r != nil {
		*r = newRecord(hash, now, r.last())
		return
	}
	b := h.bucket(hash)
	slot := oldest(b[:])
	switch {
	case slot.last() < horizon: // The slot is free.
	case h.mayGrow(tracked):
		h.grow()
		slot = oldest(h.bucket(hash)[:])
	case mix(uint64(now))%stickyOdds != 0:
		slot = oldest(b[stickyWays:])
	}
	*slot = newRecord(hash, now, 0)
}

func (h *history) bucket(hash uint32) *bucket {
	return &h.buckets[int(hash)&(len(h.buckets)-1)]
}

func (h *history) mayGrow(tracked int) bool {
	return 2*len(h.buckets)*ways <= max(h.base, 2*tracked)
}

// grow splits each bucket in two. A record keeps its way, so none can collide.
func (h *history) grow() {
	old := h.buckets
	h.buckets = make([]bucket, 2*len(old))
	for i := range old {
		for way, r := range &old[i] {
			if r.last() != 0 {
				h.bucket(r.hash)[way] = r
			}
		}
	}
}

func oldest(records []record) *record {
	found := &records[0]
	for i := range records {
		if records[i].last() < found.last() {
			found = &records[i]
		}
	}
	return found
}

// mix spreads keys that are not hashes already, such as counters and inode numbers.
func mix(key uint64) uint32 {
	const golden = 0x9e3779b97f4a7c15 // 2^64 divided by the golden ratio
	key = (key ^ key>>32) * golden
	key = (key ^ key>>29) * golden
	return uint32(key >> 32)
}
