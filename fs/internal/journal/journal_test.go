package journal

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// reopen reads the memory as a successor would, while its writer is left as it is.
func reopen(t *testing.T, memory int) (*Journal, []string) {
	t.Helper()
	fd, err := unix.Dup(memory)
	if err != nil {
		t.Fatal(err)
	}
	var records []string
	j, err := Open(fd, func(record []byte) error { records = append(records, string(record)); return nil })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(j.Close)
	return j, records
}

func emptyMemory(t *testing.T) int {
	t.Helper()
	memory, err := unix.MemfdCreate("journal", unix.MFD_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Close(memory) })
	return memory
}

func add(t *testing.T, j *Journal, records ...string) {
	t.Helper()
	for _, record := range records {
		if err := j.Append([]byte(record)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestASuccessorSeesOnlyWholeSteps(t *testing.T) {
	memory := emptyMemory(t)
	first, _ := reopen(t, memory)
	add(t, first, "a", "b")
	first.Commit()
	add(t, first, "half", "done")
	second, records := reopen(t, memory)
	if !slices.Equal(records, []string{"a", "b"}) {
		t.Fatalf("got %q", records)
	}
	add(t, second, "c")
	second.Commit()
	if _, records = reopen(t, memory); !slices.Equal(records, []string{"a", "b", "c"}) {
		t.Fatalf("after two takeovers, got %q", records)
	}
}

func TestCompactingFreesWhatTheSnapshotReplaces(t *testing.T) {
	memory := emptyMemory(t)
	j, _ := reopen(t, memory)
	const count = 8000
	for i := range count {
		add(t, j, fmt.Sprint(i, strings.Repeat("x", 1000)))
		j.Commit()
	}
	if _, records := reopen(t, memory); len(records) != count {
		t.Fatalf("got %d records of %d", len(records), count)
	}
	free, err := j.Compact(func(Parts) error { return j.Append([]byte("all")) })
	if err != nil {
		t.Fatal(err)
	}
	free()
	var st unix.Stat_t
	if err := unix.Fstat(memory, &st); err != nil {
		t.Fatal(err)
	}
	if _, records := reopen(t, memory); records[len(records)-1] != "all" || st.Blocks*512 > 2*window {
		t.Fatalf("%d records in %d bytes", len(records), st.Blocks*512)
	}
}
