package origin

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Mode is the mode that a program asked for in a new file, and its umask.
type Mode struct{ Bits, Umask uint32 }

// apply runs create under the umask. The origin has to apply it, because a default ACL overrides it.
func (m Mode) apply(create func(bits uint32) error) error {
	if m.Bits&m.Umask == 0 {
		return create(m.Bits)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if unix.Unshare(unix.CLONE_FS) != nil {
		return create(m.Bits &^ m.Umask)
	}
	defer unix.Umask(unix.Umask(int(m.Umask)))
	return create(m.Bits)
}
