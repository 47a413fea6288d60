package stageout

import (
	"context"
	"errors"
	"hash/maphash"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// bufferSize is the largest request that most network file systems take.
const bufferSize = 1 << 20

// errChanged means that the job changed a file after the scan. The next scan finds it again.
var errChanged = errors.New("the file changed while it was being copied")

var seed = maphash.MakeSeed()

// readVersion writes a local file's content to out, and returns its checksum. It fails with
// errChanged unless all of that was the expected version's.
func readVersion(ctx context.Context, path string, expected version, out io.Writer) (uint64, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if errors.Is(err, unix.ENOENT) {
		return 0, errChanged
	}
	if err != nil {
		return 0, err
	}
	defer file.Close()
	var sum maphash.Hash
	sum.SetSeed(seed)
	buffer := make([]byte, min(bufferSize, expected.size+1))
	for ctx.Err() == nil {
		n, readErr := file.Read(buffer)
		if err := checkVersion(file, expected); err != nil {
			return 0, err
		}
		if errors.Is(readErr, io.EOF) {
			return sum.Sum64(), nil
		}
		if readErr != nil {
			return 0, readErr
		}
		_, _ = sum.Write(buffer[:n])
		if _, err := out.Write(buffer[:n]); err != nil {
			return 0, err
		}
	}
	return 0, context.Cause(ctx)
}

func checkVersion(file *os.File, expected version) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return err
	}
	found := versionOf(&stat)
	found.mode = expected.mode // The scan may have unlocked the file. Any later chmod shows in ctime.
	if found != expected {
		return errChanged
	}
	return nil
}
