package histories

import (
	"math/rand/v2"
	"slices"
	"time"
)

const (
	shrinkRounds   = 8
	shrinkPatience = 2 * time.Second // A wrong guess here can only spoil the report.
)

// shrink looks for a shorter history that fails at the same call. Files have to rest before each round,
// so a round tries many histories at once: those that lack one call, and those that lack many of the calls
// that the round before could do without.
func (c cluster) shrink(best *run) *run {
	c.patience = shrinkPatience
	random := rand.New(rand.NewPCG(best.seed, 1))
	for range shrinkRounds {
		calls := best.made()
		var singles [][]int
		for i := range len(calls) - 1 {
			singles = append(singles, []int{i})
		}
		var spare []int
		for i, r := range c.runWithout(best, calls, singles) {
			if r.failsLike(best) {
				spare = append(spare, i)
			}
		}
		if len(spare) == 0 {
			break
		}
		for _, r := range c.runWithout(best, calls, subsets(random, spare)) {
			if r.failsLike(best) && len(r.made()) < len(best.made()) {
				best = r
			}
		}
	}
	return best
}

// subsets draws parts of all, of every size from the whole down to one element.
func subsets(random *rand.Rand, all []int) (parts [][]int) {
	const tries = 2 * parallelHistories
	for try := range tries {
		part := slices.Clone(all)
		random.Shuffle(len(part), func(i, j int) { part[i], part[j] = part[j], part[i] })
		parts = append(parts, part[:len(all)-try*len(all)/tries])
	}
	return parts
}

// runWithout runs the calls once for each list of positions to leave out.
func (c cluster) runWithout(failed *run, calls []call, omissions [][]int) []*run {
	var histories []history
	for _, omitted := range omissions {
		h := failed.history
		h.calls = nil
		for i, kept := range calls {
			if !slices.Contains(omitted, i) {
				h.calls = append(h.calls, kept)
			}
		}
		histories = append(histories, h)
	}
	return c.runAll(histories)
}

func (r *run) failsLike(other *run) bool {
	return r.failure != nil && r.failedCall == other.failedCall
}
