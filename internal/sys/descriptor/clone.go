package descriptor

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// CloneFUSE opens a second descriptor of a FUSE connection. Closing one of the two fails only the
// requests that were read from it.
func CloneFUSE(fd int) (int, error) {
	const ioctlClone = 0x8004e500 // FUSE_DEV_IOC_CLONE
	clone, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open /dev/fuse: %w", err)
	}
	if err := unix.IoctlSetPointerInt(clone, ioctlClone, fd); err != nil {
		_ = unix.Close(clone)
		return -1, fmt.Errorf("clone the FUSE connection: %w", err)
	}
	return clone, nil
}
