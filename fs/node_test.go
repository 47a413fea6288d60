package fs

import (
	"math"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
)

func TestANodeStaysWhileTheKernelMayHoldIt(t *testing.T) {
	memory, err := unix.MemfdCreate("journal", unix.MFD_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	m := &Mount{table: newTable()}
	if m.journal, err = journal.Open(memory, nil); err != nil {
		t.Fatal(err)
	}
	defer m.journal.Close()
	for _, c := range []struct {
		counted   uint16
		forgotten uint64
		stays     bool
	}{{3, 2, true}, {3, 3, false}, {math.MaxUint16, 100_000, true}} {
		n := m.newNode(origin.Attr{Mode: unix.S_IFREG}, 0)
		n.lookups = c.counted
		handler{Mount: m}.Forget(n.id, c.forgotten)
		if stays := m.nodes.Get(n.id) == n; stays != c.stays {
			t.Errorf("with %d counted and %d forgotten, the node stays: %v", c.counted, c.forgotten, stays)
		}
	}
}
