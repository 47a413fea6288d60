package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// Ioctl is asked by every isatty.
func (handler) Ioctl(<-chan struct{}, *fuse.IoctlIn, []byte, *fuse.IoctlOut, []byte) fuse.Status {
	return fuse.Status(syscall.ENOTTY)
}
