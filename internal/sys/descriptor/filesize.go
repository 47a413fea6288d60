package descriptor

import (
	"math"

	"golang.org/x/sys/unix"
)

// MaxFileSize is the largest file that this process may make, which `ulimit -f` sets. It applies
// to shared memory too.
func MaxFileSize() int64 {
	limit := unix.Rlimit{Cur: math.MaxInt64}
	_ = unix.Getrlimit(unix.RLIMIT_FSIZE, &limit)
	return int64(min(limit.Cur, math.MaxInt64))
}
