package ballast

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestABallastHoldsItsSizeInAFileWithinTheSizeLimit(t *testing.T) {
	for name, limit := range map[string]int64{"no limit": 1 << 40, "a limit between its sizes": 10 << 20, "a small limit": 4096} {
		t.Run(name, func(t *testing.T) {
			file, err := os.Create(filepath.Join(t.TempDir(), "ballast"))
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			for _, size := range []int64{32 << 20, 7 << 20, 7<<20 - 64<<10, 20 << 20, 0} {
				b := New(int(file.Fd()), limit) // Each size is set as by the next process.
				var st unix.Stat_t
				if err := errors.Join(b.Resize(size), unix.Fstat(b.fd, &st)); err != nil {
					t.Fatal(err)
				}
				taken := st.Blocks * 512
				if st.Size > limit || taken < size || taken > size+512<<10 || b.Held() < size || b.Held() > taken {
					t.Errorf("for %d bytes, %d are held and %d taken by a file of %d", size, b.Held(), taken, st.Size)
				}
			}
		})
	}
}

func TestABallastInMemoryHoldsWhatTheSizeLimitAllows(t *testing.T) {
	const limit = 1 << 20
	var old unix.Rlimit
	fd, err := unix.MemfdCreate("ballast", unix.MFD_CLOEXEC)
	if err := errors.Join(err, unix.Getrlimit(unix.RLIMIT_FSIZE, &old)); err != nil {
		t.Fatal(err)
	}
	b := New(fd, limit)
	defer b.Close()
	limitErr := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: old.Max})
	err = errors.Join(limitErr, b.Resize(4*limit), unix.Setrlimit(unix.RLIMIT_FSIZE, &old))
	if err != nil || b.Held() != limit {
		t.Errorf("it holds %d bytes: %v", b.Held(), err)
	}
}
