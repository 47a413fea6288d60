package supervisor

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/mounts"
)

const reattachPause = 200 * time.Millisecond

// anchors puts back the mounts that the kernel drops. One made in place sits on a folder of
// network storage, and is detached as soon as a lookup of that folder fails, which on sshfs
// any short outage does. The job would go on uncached, and with no atomic saves.
type anchors struct {
	mu  sync.Mutex
	all []*anchor // outer ones first
}

type anchor struct {
	point, device string
	inode         uint64 // of the folder under the mount
	spare         int    // an unattached copy of the mount, or -1
}

func inodeOf(path string) uint64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return stat.Ino
}

// copyMount gives -1 before Linux 5.2, where a dropped mount stays so.
func copyMount(point string) int {
	spare, err := unix.OpenTree(unix.AT_FDCWD, point, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return -1
	}
	return spare
}

func (a *anchors) add(point, device string, inode uint64) {
	a.all = append(a.all, &anchor{point: point, device: device, inode: inode, spare: -1})
}

// watch starts looking after the mounts, which must be served by now.
func (a *anchors) watch() {
	if len(a.all) == 0 {
		return
	}
	table, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	a.all = slices.DeleteFunc(a.all, func(m *anchor) bool { return !m.attached() })
	for _, m := range a.all {
		m.spare = copyMount(m.point)
	}
	go func() {
		for {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}}, -1) // Until the table changes.
			for a.reattachAll() {
				time.Sleep(reattachPause)
			}
		}
	}()
}

func (a *anchors) reattachAll() (again bool) {
	var waiting []string
	for _, m := range a.all {
		// An inner mount waits for its outer one, which would hide it.
		if !slices.ContainsFunc(waiting, func(outer string) bool { return mounts.Within(m.point, outer) }) &&
			!m.attached() && a.reattach(m) {
			waiting = append(waiting, m.point)
		}
	}
	return len(waiting) > 0
}

func (m *anchor) attached() bool {
	all, err := mounts.List()
	return err != nil || slices.ContainsFunc(all, func(info mounts.Info) bool { return info.Device == m.device })
}

// reattach makes one try, and tells whether another is worth making.
func (a *anchors) reattach(m *anchor) (again bool) {
	var stat unix.Stat_t
	folder, err := unix.Open(m.point, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(folder)
		err = unix.Fstat(folder, &stat)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case m.spare < 0:
		return false
	case err != nil || stat.Ino != m.inode: // Another folder of that name must show its own files.
		return true
	case unix.MoveMount(m.spare, "", folder, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH) != nil:
		return true
	}
	attached := m.spare
	m.spare = copyMount(fmt.Sprint("/proc/self/fd/", attached))
	_ = unix.Close(attached)
	return false
}

// release lets the mounts end when they are unmounted.
func (a *anchors) release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range a.all {
		if m.spare >= 0 {
			_ = unix.Close(m.spare)
			m.spare = -1
		}
	}
}
