package ledger

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheHeadroomAndMinFreeAreTheSameRoom(t *testing.T) {
	const gibibyte = 1 << 30
	disk := unix.Statfs_t{Frsize: gibibyte, Blocks: 1000, Bavail: 100}
	for _, c := range []struct {
		minFree  Size
		wantFree int64
	}{{Size{}, gibibyte}, {Size{Bytes: gibibyte / 2}, gibibyte}, {Size{Percent: 5}, 50 * gibibyte}} {
		look := spaceOf(&disk, c.minFree)
		if kept := 100*gibibyte - look.free.Bytes + look.headroom.Bytes; kept != c.wantFree {
			t.Errorf("with --min-free %+v, %d bytes stay free; want %d", c.minFree, kept, c.wantFree)
		}
	}
}
