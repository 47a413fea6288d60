package keeper

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// isDead is true when nobody serves a mount or ever will.
func isDead(m mounts.Info) bool {
	if answers(keeperAddress(m.Device), m) || answers(control.MountAddress(m.Device), m) {
		return false
	}
	// Their sockets may be in another network namespace, so the kernel has the last word.
	// It says nothing at all if a killed server has a stuck thread that holds the device.
	err := probe(m)
	if err == nil && os.Geteuid() == 0 && m.Owner != 0 {
		return true // The kernel answers root itself on a user's mount, dead or alive.
	}
	return aborted(err) || errors.Is(err, errand.ErrLate)
}

func probe(m mounts.Info) error {
	return errand.Do(2*promptLimit, nil, func() error { return unix.Statfs(m.Point, new(unix.Statfs_t)) })
}

func aborted(err error) bool {
	return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED)
}

func clearDead(m mounts.Info) error {
	if err := removeMount(m, true); err != nil {
		return err
	}
	cachedir.Sweep(m.Source)
	return nil
}
