package share

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"sync"
	"time"

	"github.com/golang/groupcache/consistenthash"
)

// replicas is how many places each rank has on the ring. More make the shares more even.
const replicas = 128

// seat is what is known of one rank. It is empty until its member has been heard of.
type seat struct {
	Requests string // the address that it answers on
	Gossip   string
	Gone     bool
}

// roster knows where the members are, and which of them owns what.
type roster struct {
	mu      sync.Mutex
	seats   []seat
	skipped []time.Time // until when
	heard   []time.Time // when each last answered
	lost    map[int]struct{}
	ring    *consistenthash.Map // nil after a change
	changed chan struct{}
}

func newRoster(size int) *roster {
	return &roster{
		seats: make([]seat, size), skipped: make([]time.Time, size), heard: make([]time.Time, size),
		lost: map[int]struct{}{}, changed: make(chan struct{}),
	}
}

func ringHash(data []byte) uint32 {
	sum := sha256.Sum256(data)
	return binary.BigEndian.Uint32(sum[:])
}

// owner hashes over all ranks that are not known to be gone, heard of or not. So members agree
// before they have met. It gives -1 if all are gone.
func (r *roster) owner(place string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ring == nil {
		var names []string
		for rank, s := range r.seats {
			if !s.Gone {
				// The ring puts a replica's number before the name, so the name cannot start with a digit.
				names = append(names, "r"+strconv.Itoa(rank))
			}
		}
		r.ring = consistenthash.New(replicas, ringHash)
		r.ring.Add(names...)
	}
	if r.ring.IsEmpty() {
		return -1
	}
	rank, _ := strconv.Atoi(r.ring.Get(place)[1:])
	return rank
}

func (r *roster) set(rank int, s seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if rank < 0 || rank >= len(r.seats) || r.seats[rank] == s {
		return
	}
	if r.seats[rank].Gone != s.Gone {
		r.ring = nil
	}
	r.seats[rank] = s
	r.skipped[rank] = time.Time{}
	close(r.changed)
	r.changed = make(chan struct{})
}

// forgetAll is for a member that starts again under another key.
func (r *roster) forgetAll() {
	for rank := range len(r.seats) {
		r.set(rank, seat{})
	}
}

// givenUp reports whether the member that gossips at that address has ended, or does not answer.
func (r *roster) givenUp(rank int, gossip string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if rank < 0 || rank >= len(r.seats) || r.seats[rank].Gossip != gossip {
		return false
	}
	return r.seats[rank].Gone || time.Now().Before(r.skipped[rank])
}

// address says where to ask a rank, or is empty if it is not to be asked. It waits for one that has
// not been heard of, until patience ends.
func (r *roster) address(patience context.Context, rank int) string {
	for {
		r.mu.Lock()
		s, skipped, changed := r.seats[rank], time.Now().Before(r.skipped[rank]), r.changed
		r.mu.Unlock()
		switch {
		case skipped || s.Gone:
			return ""
		case s.Requests != "":
			return s.Requests
		}
		select {
		case <-changed:
		case <-patience.Done():
			return ""
		}
	}
}

// mayAsk reports whether address would give one, or with patience would wait for one.
func (r *roster) mayAsk(rank int, patience bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.seats[rank]
	return !s.Gone && !time.Now().Before(r.skipped[rank]) && (s.Requests != "" || patience)
}

// answered notes that a rank has given an answer. That also ends a skip: it was only busy.
func (r *roster) answered(rank int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heard[rank] = time.Now()
	r.skipped[rank] = time.Time{}
}

// skip stops asking a rank for a while, unless it has moved from the address that failed, or has
// answered another question since that time. It reports whether that is news.
func (r *roster) skip(rank int, address string, since time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.seats[rank]
	if s.Requests != address || s.Gone || r.heard[rank].After(since) || time.Now().Before(r.skipped[rank]) {
		return false
	}
	r.skipped[rank] = time.Now().Add(skipFor)
	r.lost[rank] = struct{}{}
	return true
}

// census counts ranks.
type census struct {
	met     int // ever heard of
	present int // of those, not gone
	lost    int // failed to answer at some time
}

func (r *roster) census() census {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := census{lost: len(r.lost)}
	for _, s := range r.seats {
		if s.Requests == "" {
			continue
		}
		c.met++
		if !s.Gone {
			c.present++
		}
	}
	return c
}
