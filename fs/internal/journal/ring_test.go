package journal

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// churn keeps rewriting values of 10 kB under that many keys, and compacts as a mount would. It
// checks what successors would see, and returns the most bytes that the memory ever took.
func churn(t *testing.T, memory int, j *Journal, keys int) (peak int64) {
	state := map[string]string{}
	record := func(key int) error { return j.Append(fmt.Append(nil, key, "=", state[fmt.Sprint(key)])) }
	measure := func() {
		var st unix.Stat_t
		must(t, unix.Fstat(memory, &st))
		peak = max(peak, st.Blocks*512)
	}
	for round := range 6000 {
		key := round * 7 % keys
		state[fmt.Sprint(key)] = fmt.Sprint(round, strings.Repeat("x", 10_000))
		must(t, record(key))
		j.Commit()
		free, err := j.Compact(func(parts Parts) error {
			for key := range keys {
				if _, has := state[fmt.Sprint(key)]; has && parts.Has(uint64(key)) {
					must(t, record(key))
					j.Commit()
				}
			}
			measure()
			return nil
		})
		must(t, err)
		free()
		if round%499 != 0 {
			continue
		}
		_, records := reopen(t, memory)
		replayed := map[string]string{}
		for _, record := range records {
			key, value, _ := strings.Cut(record, "=")
			replayed[key] = value
		}
		if !maps.Equal(replayed, state) {
			t.Fatalf("after %d rounds, a successor has %d of %d keys, or old values", round, len(replayed), len(state))
		}
	}
	return peak
}

func TestAJournalNeverHoldsTwoWholeSnapshots(t *testing.T) {
	const keys, snapshot = 2000, 2000 * 10_000
	memory := emptyMemory(t)
	j, _ := reopen(t, memory)
	if peak := churn(t, memory, j, keys); peak > 3*snapshot/2+slack+2*window {
		t.Errorf("it took %d bytes for a state of %d", peak, snapshot)
	}
}

func TestUnderAFileSizeLimitTheJournalGoesRoundWithinIt(t *testing.T) {
	var old unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &old))
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 8 * window, Max: old.Max}))
	memory := emptyMemory(t)
	j, _ := reopen(t, memory)
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &old))

	churn(t, memory, j, 200)
	var st unix.Stat_t
	must(t, unix.Fstat(memory, &st))
	if st.Size > 8*window {
		t.Errorf("it has %d bytes", st.Size)
	}
}
