package ballast

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestABallastHoldsItsSizeInFilesWithinTheSizeLimit(t *testing.T) {
	const most = 32 << 20
	for name, limit := range map[string]int64{"one file": 1 << 40, "pieces": 5 << 20, "blocks past the end": 4096} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for _, size := range []int64{most, 7 << 20, 7<<20 - 64<<10, 20 << 20, 0} {
				first, err := unix.Open(filepath.Join(dir, "ballast"), unix.O_RDWR|unix.O_CREAT, 0o600)
				if err != nil {
					t.Fatal(err)
				}
				b := New(first, most, limit) // Each size is set as by the next process.
				b.Scan()
				if err := b.Resize(size); err != nil {
					t.Fatal(err)
				}
				_ = unix.Close(first)
				var taken int64
				pieces, _ := os.ReadDir(dir)
				for _, piece := range pieces {
					var st unix.Stat_t
					if err := unix.Stat(filepath.Join(dir, piece.Name()), &st); err != nil || st.Size > limit {
						t.Errorf("%s has %d bytes: %v", piece.Name(), st.Size, err)
					}
					taken += st.Blocks * 512
				}
				if taken < size || taken > size+512<<10 || b.Held() < size || b.Held() > taken {
					t.Errorf("for %d bytes, %d are held and %d taken", size, b.Held(), taken)
				}
			}
		})
	}
}
