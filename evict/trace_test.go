//go:build !race

// These tests are large and have one goroutine, so the race detector would only make them slow.

package evict

import (
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"
)

// simulation is a cache that calls the policy as the real one does. With lru, it admits everything.
type simulation struct {
	policy *Policy
	cached map[uint64]Item
	files  []file // by item
	free   int
	lru    bool
}

type file struct {
	key  uint64
	size int
}

func simulate(capacity int, lru bool) *simulation {
	return &simulation{New(), map[uint64]Item{}, nil, capacity, lru}
}

// pass reads the files in order, and returns the share that was cached.
func (s *simulation) pass(files []file) float64 {
	hits := 0
	for _, f := range files {
		if item, cached := s.cached[f.key]; cached {
			hits++
			s.policy.Remove(item)
			s.policy.Use(item)
		} else {
			s.miss(f)
		}
	}
	return float64(hits) / float64(len(files))
}

func (s *simulation) miss(f file) {
	claim := s.policy.Claim(f.key)
	s.policy.Miss(f.key)
	if s.lru {
		claim = s.policy.Now()
	}
	for victim := range s.policy.Victims(claim) {
		if s.free >= f.size {
			break
		}
		s.policy.Remove(victim)
		delete(s.cached, s.files[victim].key)
		s.free += s.files[victim].size
	}
	if s.free >= f.size {
		s.free -= f.size
		s.cached[f.key] = Item(len(s.files))
		s.files = append(s.files, f)
		s.policy.Use(s.cached[f.key])
	}
}

func (s *simulation) historyBytes() int {
	return len(s.policy.misses.buckets) * int(unsafe.Sizeof(bucket{}))
}

func dataset(id uint64, count, size int) []file {
	files := make([]file, count)
	for i := range files {
		files[i] = file{id<<32 | uint64(i), size}
	}
	return files
}

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// epochs returns that many shuffled passes, end to end.
func epochs(rng *rand.Rand, files []file, count int) []file {
	trace := slices.Repeat(files, count)
	for epoch := range slices.Chunk(trace, len(files)) {
		rng.Shuffle(len(epoch), func(i, j int) { epoch[i], epoch[j] = epoch[j], epoch[i] })
	}
	return trace
}

func zipf(rng *rand.Rand, files []file, count int) []file {
	ranks, trace := rand.NewZipf(rng, 1.01, 1, uint64(len(files)-1)), make([]file, count)
	for i := range trace {
		trace[i] = files[ranks.Uint64()]
	}
	return trace
}

// among puts every few reads of a busy job between each two of a slow one.
func among(slow, busy []file, every int) []file {
	var trace []file
	for i, f := range slow {
		for j := range every {
			trace = append(trace, busy[(i*every+j)%len(busy)])
		}
		trace = append(trace, f)
	}
	return trace
}

func TestThePolicyAgainstLRU(t *testing.T) {
	const capacity = 1000
	rng := seeded()
	fits, twice, vast := dataset(1, capacity, 1), dataset(2, 2*capacity, 1), dataset(3, 20*capacity, 1)
	for _, c := range []struct {
		name            string
		before, trace   []file
		atLeast, beyond float64 // our hit rate, and our lead over LRU's
	}{
		{"shuffled epochs of twice the cache reach the ceiling", twice, epochs(rng, twice, 20), 0.495, 0.3},
		{"looped epochs of twice the cache reach the ceiling", twice, slices.Repeat(twice, 20), 0.5, 0.5},
		{"popular files stay under Zipf", zipf(rng, vast, 50_000), zipf(rng, vast, 200_000), 0.68, 0.04},
		{"a one-off scan displaces nothing", slices.Concat(fits, vast), fits, 1, 1},
		{"a changed dataset is all cached by its fourth pass",
			slices.Concat(epochs(rng, twice, 3), epochs(rng, fits, 3)), epochs(rng, fits, 1), 1, 0},
		{"a changed dataset of twice the cache reaches the ceiling by its fourth pass",
			slices.Concat(epochs(rng, fits, 3), epochs(rng, twice, 3)), epochs(rng, twice, 3), 0.495, 0.3},
	} {
		t.Run(c.name, func(t *testing.T) {
			ours, lru := simulate(capacity, false), simulate(capacity, true)
			ours.pass(c.before)
			lru.pass(c.before)
			got, plain := ours.pass(c.trace), lru.pass(c.trace)
			t.Logf("hit rate %.3f, LRU's %.3f", got, plain)
			if got < c.atLeast || got < plain+c.beyond {
				t.Errorf("want at least %.3f, and %.2f more than LRU", c.atLeast, c.beyond)
			}
		})
	}
}

func TestAnEighteenHourEpochKeepsItsShardsWhileAnotherJobIsBusy(t *testing.T) {
	const shards, readsAnEpoch = 200, 18 * 3600 // The other job reads one file a second.
	rng, slow, busy := seeded(), dataset(1, shards, 1), dataset(2, 10, 1)
	rates := map[bool]float64{}
	for _, lru := range []bool{false, true} {
		s := simulate(shards/2+len(busy), lru)
		s.pass(among(epochs(rng, slow, 1), busy, readsAnEpoch/shards))
		trace := among(epochs(rng, slow, 5), busy, readsAnEpoch/shards)
		rates[lru] = 1 - (1-s.pass(trace))*float64(len(trace))/(5*shards) // Only shards miss.
	}
	if rates[false] < 0.49 || rates[true] > 0.2 {
		t.Errorf("the shards' hit rate is %.3f, and LRU's %.3f; want 0.5 and about 0.15", rates[false], rates[true])
	}
}

func TestAFinishedJobsFilesGoAtTheFirstMiss(t *testing.T) {
	s, next := simulate(1000, false), dataset(2, 1000, 1)
	s.pass(dataset(1, 1000, 1))
	for _, item := range s.cached {
		s.policy.Abandon(item)
	}
	s.pass(next)
	if rate := s.pass(next); rate != 1 {
		t.Errorf("the second pass hit %.3f", rate)
	}
}

func TestManySmallFilesReplaceAFewLargeOnesByTheirFourthPass(t *testing.T) {
	const count = 100_000
	s, small := simulate(count, false), dataset(2, count, 1)
	s.pass(dataset(1, 4, count/4))
	s.pass(epochs(seeded(), small, 3))
	if rate := s.pass(small); rate < 0.99 {
		t.Errorf("the fourth pass hit %.3f", rate)
	}
}

func TestAMillionFilesReplaceAMillionByTheirFourthPassInLittleMemory(t *testing.T) {
	const count = 1_000_000
	p := New()
	for i := range Item(count) {
		p.Miss(uint64(i))
		p.Use(i)
	}
	admitted := 0
	for i := range uint64(3 * count) {
		claim := p.Claim(count + i%count)
		p.Miss(count + i%count)
		for victim := range p.Victims(claim) {
			p.Use(victim) // The newcomer takes over its victim's item.
			admitted++
			break
		}
	}
	bytes := len(p.misses.buckets) * int(unsafe.Sizeof(bucket{}))
	t.Logf("%d got in, with %d bytes of history", admitted, bytes)
	if admitted < count*95/100 || bytes > 34*count {
		t.Error("want 95% of them, in 34 bytes each")
	}
}

func TestALoopLongerThanTheHistoryStillGetsIn(t *testing.T) {
	const capacity, records = 100, 1 << 12
	s, loop := simulate(capacity, false), dataset(2, 5*records, 1)
	s.policy.misses.base = records
	s.pass(dataset(1, capacity, 1))
	for range 3 {
		s.pass(loop)
	}
	for key := range s.cached {
		if key>>32 == 1 {
			t.Fatal("a file of the old dataset is still cached")
		}
	}
	if bytes := s.historyBytes(); bytes > 16*records {
		t.Errorf("the history grew to %d bytes", bytes)
	}
}

func TestTheHistoryStaysSmallWhileOldMissesCanDisplaceNothing(t *testing.T) {
	s, hot := simulate(10, false), dataset(1, 10, 1)
	s.pass(hot)
	s.pass(among(dataset(2, 200_000, 1), hot, 1))
	if bytes := s.historyBytes(); bytes > 4096 {
		t.Errorf("the history grew to %d bytes", bytes)
	}
}
