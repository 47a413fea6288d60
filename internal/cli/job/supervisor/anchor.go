package supervisor

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/descriptor"
	"stagefs/internal/sys/proc"
)

// anchors puts back the mounts that the kernel drops. One made in place sits on a directory of
// network storage, and is detached as soon as a lookup of that directory fails, which on sshfs
// any short outage does. The job would go on uncached, and with no atomic saves.
type anchors struct {
	mu       sync.Mutex
	all      []*anchor // outer ones first
	watching bool
}

type anchor struct {
	point, device string
	inode         uint64 // of the directory under the mount
	spare         int    // an unattached copy of the mount, or -1
	bound         bool   // the file system is also mounted elsewhere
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

// add passes over a mount that comes after watch. That is a task's scratch, which lies on no network storage.
func (a *anchors) add(m anchor) {
	if a.watching {
		return
	}
	m.spare = -1
	a.all = append(a.all, &m)
}

// watch starts looking after the mounts, which must be served by now.
func (a *anchors) watch() {
	a.watching = true
	if len(a.all) == 0 {
		return
	}
	awaitChange, err := proc.WatchMounts()
	if err != nil {
		return
	}
	a.all = slices.DeleteFunc(a.all, func(m *anchor) bool { return !m.attached() })
	for _, m := range a.all {
		m.spare = copyMount(m.point)
	}
	go func() {
		for {
			awaitChange()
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
		outerWaits := slices.ContainsFunc(waiting, func(outer string) bool { return mounts.Within(m.point, outer) })
		if outerWaits || m.attached() {
			continue
		}
		tryAgain := a.reattach(m)
		if tryAgain {
			waiting = append(waiting, m.point)
		}
	}
	return len(waiting) > 0
}

func (m *anchor) attached() bool {
	table, err := mounts.Read()
	if m.bound {
		return err != nil || table.Has(m.point, m.device)
	}
	return err != nil || slices.ContainsFunc(table.Ours(), func(info mounts.Info) bool { return info.Device == m.device })
}

// reattach makes one try, and tells whether another is worth making.
func (a *anchors) reattach(m *anchor) (again bool) {
	var stat unix.Stat_t
	dir, err := unix.Open(m.point, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(dir)
		err = unix.Fstat(dir, &stat)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if m.spare < 0 {
		return false
	}
	if err != nil || stat.Ino != m.inode { // Another directory of that name must show its own files.
		return true
	}
	err = unix.MoveMount(m.spare, "", dir, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	if err != nil {
		return true
	}
	attached := m.spare
	m.spare = copyMount(descriptor.Path(attached))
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
