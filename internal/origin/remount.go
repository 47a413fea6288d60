package origin

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// reopen moves to the origin's new mount, if it has been mounted again.
func (o *Origin) reopen() {
	old, _ := o.link()
	if old == nil {
		return
	}
	defer old.Release()
	if !mountedAnew(o.config.Path, old.N) {
		return
	}
	var root *descriptor.FD
	err := o.config.As.Act(func() error {
		n, err := unix.Open(o.config.Path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		root = descriptor.New(n)
		var fs unix.Statfs_t
		if err := statfs(n, &fs); err != nil {
			return err
		}
		// Between the two mounts the path leads to an empty directory, where every file would be missing.
		if attr, err := fstat(n); err != nil || fs.Type != o.config.Type || attr.Ino != o.config.Inode {
			return ErrChanged
		}
		return nil
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil && o.root == old {
		root, o.root, o.slots, o.probe = o.root, root, make(chan struct{}, workers), nil
		o.devices = append(o.devices, deviceOf(o.root.N))
		o.remount.Add(1)
	}
	if root != nil {
		root.Release()
	}
}

// mountedAnew reports whether path is on another mount than fd is, and not on one of ours.
func mountedAnew(path string, fd int) bool {
	var top *mountinfo.Info
	above, _ := mountinfo.GetMounts(mountinfo.ParentsFilter(path))
	for _, m := range above {
		if holds(m, path) && (top == nil || len(m.Mountpoint) >= len(top.Mountpoint)) {
			top = m
		}
	}
	if top == nil || top.FSType == "fuse.stagefs" {
		return false
	}
	info, _ := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd))
	return !strings.Contains(string(info), fmt.Sprintf("mnt_id:\t%d\n", top.ID))
}

// holds reports whether a path is at or below a mount's point.
func holds(m *mountinfo.Info, path string) bool {
	return m.Mountpoint == "/" || strings.HasPrefix(path+"/", m.Mountpoint+"/")
}
