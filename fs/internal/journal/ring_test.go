package journal

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestUnderAFileSizeLimitTheJournalGoesRoundWithinIt(t *testing.T) {
	var old unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_FSIZE, &old); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 8 * window, Max: old.Max}); err != nil {
		t.Fatal(err)
	}
	memory := emptyMemory(t)
	j, _ := reopen(t, memory)
	if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &old); err != nil {
		t.Fatal(err)
	}

	var want []string
	for i := range 600 {
		record := fmt.Sprint(i, strings.Repeat("x", 50_000))
		add(t, j, record)
		j.Commit()
		want = append(want, record)
		free, err := j.Compact(0, func() error {
			want = []string{"all"}
			return j.Append([]byte("all"))
		})
		if err != nil {
			t.Fatal(err)
		}
		free()
	}
	var st unix.Stat_t
	if err := unix.Fstat(memory, &st); err != nil {
		t.Fatal(err)
	}
	if _, records := reopen(t, memory); !slices.Equal(records, want) || st.Size > 8*window {
		t.Fatalf("%d records of %d, in %d bytes", len(records), len(want), st.Size)
	}
}
