package origin

import (
	"os"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Identity is a user for root to act as.
type Identity struct {
	UID    uint32 `json:"uid"`
	GID    uint32 `json:"gid"`
	Groups []int  `json:"groups,omitempty"`
}

var ownGroups = sync.OnceValues(unix.Getgroups)

// Act runs f on a thread that the file system takes for id. A nil id is this process itself.
func (id *Identity) Act(f func() error) error {
	if id == nil {
		return f()
	}
	groups, err := ownGroups()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	header, own := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	err = unix.Capget(&header, &own[0])
	if err == nil {
		err = become(int(id.UID), int(id.GID), id.Groups)
	}
	if err == nil && id.UID != 0 {
		// setfsuid leaves some of root's powers, such as writing past a quota.
		none := own
		none[0].Effective, none[1].Effective = 0, 0
		err = unix.Capset(&header, &none[0])
	}
	if err == nil {
		err = f()
	}
	// A thread that cannot change back stays locked, and ends with its goroutine.
	restoreErr := unix.Capset(&header, &own[0])
	if restoreErr == nil {
		restoreErr = become(os.Geteuid(), os.Getegid(), groups)
	}
	if restoreErr == nil {
		runtime.UnlockOSThread()
	}
	return err
}

func become(uid, gid int, groups []int) error {
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	_, _ = unix.SetfsgidRetGid(gid)
	_, _ = unix.SetfsuidRetUid(uid)
	// These calls report no failure, only the id before them.
	now, _ := unix.SetfsuidRetUid(uid)
	if now != uid {
		return unix.EPERM
	}
	return nil
}

// Self is this process's own identity.
var Self = sync.OnceValue(func() *Identity {
	groups, _ := ownGroups()
	return &Identity{uint32(os.Geteuid()), uint32(os.Getegid()), groups}
})

// Permits judges an access mask by mode bits alone, for when the origin cannot be asked.
func (id *Identity) Permits(attr Attr, mask uint32) bool {
	if id == nil {
		id = Self()
	}
	bits := uint32(attr.Mode)
	switch {
	case id.UID == 0:
		return mask&unix.X_OK == 0 || attr.IsDir() || bits&0o111 != 0
	case id.UID == attr.UID:
		bits >>= 6
	case id.GID == attr.GID || slices.Contains(id.Groups, int(attr.GID)):
		bits >>= 3
	}
	return bits&mask == mask
}
