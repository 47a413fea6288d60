package supervisor

import (
	"errors"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/mounts"
)

type borrowRequest struct {
	Source, Point string
	ReadOnly      bool
}

// Borrow shows a part of another process's stagefs mount on point. It is for a supervisor with
// a mount namespace of its own, and ends with that.
func (s *Supervisor) Borrow(source, point string, readOnly bool) error {
	_, err := call(s, borrowCall, borrowRequest{Source: source, Point: point, ReadOnly: readOnly})
	return err
}

func (s *server) borrow(r borrowRequest) error {
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	var under unix.Stat_t
	if err := unix.Stat(r.Point, &under); err != nil {
		return err
	}
	isDirectory := under.Mode&unix.S_IFMT == unix.S_IFDIR
	if err := unix.Mount(r.Source, r.Point, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if r.ReadOnly {
		// A user namespace may not drop the flags that the mount came with.
		const flags = unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV
		if err := unix.Mount("", r.Point, "", flags, ""); err != nil {
			return errors.Join(err, unix.Unmount(r.Point, unix.MNT_DETACH))
		}
	}
	if isDirectory {
		s.anchors.add(anchor{point: r.Point, device: table.Holder(r.Source).Device, inode: under.Ino, bound: true})
	}
	return nil
}
