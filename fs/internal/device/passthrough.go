package device

import (
	"errors"
	"runtime"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	ioctlBackingOpen  = 0x4010e501
	ioctlBackingClose = 0x4004e502
)

// MayPassThrough reports whether the kernel offers passthrough, and to this process: root of a
// user namespace is offered it and then refused.
func (d *Device) MayPassThrough() bool {
	if !d.Has(fuse.CAP_PASSTHROUGH) {
		return false
	}
	_, err := d.OpenBacking(-1)
	return errors.Is(err, unix.EBADF)
}

// OpenBacking registers a file for passthrough, and returns its id.
func (d *Device) OpenBacking(file int) (id int32, err error) {
	return d.ioctl(ioctlBackingOpen, unsafe.Pointer(&fuse.BackingMap{Fd: int32(file)}))
}

// CloseBacking gives up an id. Handles and mappings that use it carry on.
func (d *Device) CloseBacking(id int32) { _, _ = d.ioctl(ioctlBackingClose, unsafe.Pointer(&id)) }

func (d *Device) ioctl(command uintptr, argument unsafe.Pointer) (result int32, err error) {
	defer runtime.KeepAlive(argument)
	err = d.use(func(fd int) error {
		n, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), command, uintptr(argument))
		if result = int32(n); errno != 0 {
			return errno
		}
		return nil
	})
	if err != nil {
		return 0, errors.Join(errors.New("passthrough was refused"), err)
	}
	return result, nil
}
