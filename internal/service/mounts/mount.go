package mounts

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

const devicePath = "/dev/fuse"

// errNoFUSE means that this user cannot make a FUSE mount on this node, wherever it is.
var errNoFUSE = errors.New("FUSE is not available")

// Options is what the kernel needs to know about a mount.
type Options struct {
	Source             string // the cache directory
	ReadOnly           bool
	AllowOther         bool
	DefaultPermissions bool
}

func (o Options) access() (words []string) {
	if o.AllowOther {
		words = append(words, "allow_other")
	}
	if o.DefaultPermissions {
		words = append(words, "default_permissions")
	}
	return words
}

// Connection is the FUSE connection of a mount.
type Connection struct {
	Device *os.File
	Clone  *os.File // see [Clone]; nil if the server can make its own
	Number string   // the mount's "major:minor"; empty when another program made the mount
}

// Close ends a connection that no keeper has taken over.
func (c Connection) Close() {
	_ = c.Device.Close()
	if c.Clone != nil {
		_ = c.Clone.Close()
	}
}

// Mount makes a mount that nobody serves yet, and returns its device and "major:minor".
// It calls mount(2) where that is allowed, and fusermount3 otherwise.
func Mount(point string, o Options) (device *os.File, number string, err error) {
	table, err := Read()
	if err != nil {
		return nil, "", err
	}
	point, err = table.Resolve(point)
	if err != nil {
		return nil, "", err
	}
	fd, err := mountDirectly(point, o)
	if errors.Is(err, os.ErrPermission) && !errors.Is(err, errNoFUSE) {
		fd, err = mountWithHelper(point, o)
	}
	if err != nil {
		return nil, "", fmt.Errorf("cannot mount on %s: %w", point, err)
	}
	// The descriptor is blocking, so Go keeps it out of its poller and leaves its flags alone.
	device = os.NewFile(uintptr(fd), devicePath)
	table, err = Read()
	m := table.Holder(point)
	if err == nil && (!m.IsStagefs() || m.Point != point) {
		err = fmt.Errorf("the new mount on %s is not in the mount table", point)
	}
	if err != nil {
		return nil, "", errors.Join(err, device.Close(), Unmount(point, true))
	}
	return device, m.Device, nil
}

func mountDirectly(point string, o Options) (int, error) {
	fd, err := unix.Open(devicePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EACCES) {
		return -1, err // An old fusermount opens the device as root.
	}
	if err != nil {
		return -1, noDevice(err)
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	if o.ReadOnly {
		flags |= unix.MS_RDONLY
	}
	base := fmt.Sprintf("fd=%d,rootmode=%o,user_id=%d,group_id=%d", fd, unix.S_IFDIR, os.Geteuid(), os.Getegid())
	if err := unix.Mount(o.Source, point, fsType, flags, strings.Join(append(o.access(), base), ",")); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// Clone opens a second descriptor of a mount's connection. Before Linux 6.2, only the user
// namespace that opened the device can do that.
func Clone(device *os.File) (*os.File, error) {
	fd, err := descriptor.CloneFUSE(int(device.Fd()))
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), devicePath), nil
}

func noDevice(cause error) error {
	return fmt.Errorf("%w: open %s: %w. Run `stagefs doctor` for the fix", errNoFUSE, devicePath, cause)
}

// Unmount removes the topmost mount on point. One that is in use gives EBUSY, unless lazy
// is set: then it leaves the table at once and lives on for those who use it.
func Unmount(point string, lazy bool) error {
	flags := unix.UMOUNT_NOFOLLOW
	if lazy {
		flags |= unix.MNT_DETACH
	}
	err := unix.Unmount(point, flags)
	if errors.Is(err, os.ErrPermission) {
		err = unmountWithHelper(point, lazy)
	}
	if err != nil {
		return fmt.Errorf("cannot unmount %s: %w", point, err)
	}
	return nil
}

// Inherit takes over the device that another program mounted and left open as fd.
func Inherit(fd int) (*os.File, error) {
	const major, minor = 10, 229
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR || stat.Rdev != unix.Mkdev(major, minor) {
		return nil, fmt.Errorf("/dev/fd/%d is not an open %s: this form is for Apptainer's --fusemount", fd, devicePath)
	}
	unix.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), devicePath), nil
}
