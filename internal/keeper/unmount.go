package keeper

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cachedir"
	"stagefs/internal/control"
	"stagefs/internal/errand"
	"stagefs/internal/mounts"
)

const (
	settleStep  = 3 * time.Second
	busyLimit   = time.Second     // for the last close of a process that has just been killed
	finishLimit = 8 * time.Second // for the keeper to clear up
)

// errUnsettled means that saves are still on their way to the origin.
var errUnsettled = errors.New("saves are still waiting for the origin")

// Unmount finishes pending saves, removes the stagefs mount on point, and waits for its
// keeper to clear up. With force, programs that still use the mount get errors from then
// on. It is no error if nothing is mounted.
func Unmount(point string, force bool) error {
	m, found, err := mountOn(point)
	if err != nil || !found {
		return err
	}
	if os.Geteuid() != 0 && int(m.Owner) != os.Geteuid() {
		return fmt.Errorf("cannot unmount %s: it belongs to another user (uid %d)", m.Point, m.Owner)
	}
	if isDead(m) {
		return clearDead(m)
	}
	unsettled := settle(m)
	lastOf := daemonOfOnly(m)

	// The connection comes first: once unmounted, the number may go to another mount.
	conn, err := dial(doorAddress(m.Device), m, time.Second)
	keeperGone := err != nil
	if keeperGone {
		conn, _ = dial(control.MountAddress(m.Device), m, time.Second)
	}
	if conn != nil {
		defer conn.Close()
	}
	if err := removeMount(m, force); err != nil {
		return err
	}
	if conn != nil && (force || !boundElsewhere(m)) {
		_ = conn.SetDeadline(time.Now().Add(finishLimit))
		if answer, _ := conn.Call(control.Message{Op: control.OpEnd, Force: force}); answer.Op != control.OpInUse {
			awaitExit(lastOf) // so that the cache disk can be unmounted next
			if !keeperGone && isDetachedKeeper(conn.Peer.Pid) {
				awaitExit(conn.Peer.Pid)
			}
		}
	}
	if keeperGone {
		cachedir.Sweep(m.Source)
	}
	if errors.Is(unsettled, errUnsettled) && !force {
		return fmt.Errorf("%s is unmounted, but %w. Their old files stay until it is back; see the log", m.Point, unsettled)
	}
	return nil
}

// daemonOfOnly gives the process of m's daemon if it has no other mount, or else 0.
func daemonOfOnly(m mounts.Info) int32 {
	conn, err := dial(control.MountAddress(m.Device), m, time.Second)
	if err != nil {
		return 0
	}
	defer conn.Close()
	if len(mountsOf(conn, time.Second)) != 1 {
		return 0
	}
	return conn.Peer.Pid
}

// mountOn finds the stagefs mount whose mount point is path.
func mountOn(path string) (m mounts.Info, found bool, err error) {
	table, err := mounts.Read()
	if err != nil {
		return m, false, err
	}
	if path, err = table.Resolve(path); err != nil {
		return m, false, err
	}
	m = table.Holder(path)
	return m, m.IsStagefs() && m.Point == path, nil
}

// settle waits for saves while the origin is up: a large one can take long to sync.
func settle(m mounts.Info) error {
	for start := time.Now(); ; {
		_, err := Ask(m, control.Message{Op: control.OpSettle}, settleStep)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		answer, _ := Ask(m, control.Message{Op: control.OpStatus}, settleStep)
		if answer.Status == nil || time.Since(start) > endLimit {
			return errUnsettled
		}
		for _, mount := range answer.Status.Mounts {
			if string(mount.Point) == m.Point && mount.OriginState == control.OriginDown {
				return errUnsettled
			}
		}
	}
}

// removeMount takes m out of the mount table, unless someone else has done so.
func removeMount(m mounts.Info, lazy bool) error {
	for start := time.Now(); stillMounted(m); time.Sleep(20 * time.Millisecond) {
		err := errand.Do(finishLimit, nil, func() error { return mounts.Unmount(m.Point, lazy) })
		switch {
		case err == nil || !stillMounted(m):
			return nil
		case errors.Is(err, errand.ErrLate):
			return fmt.Errorf("cannot unmount %s: %w from the storage that it lies on", m.Point, err)
		case !errors.Is(err, unix.EBUSY):
			return err
		case time.Since(start) > busyLimit:
			return fmt.Errorf("cannot unmount %s: it is busy. A process has a file open or its working directory there "+
				"(`fuser -vm` on it lists them). End that process, or use --force", m.Point)
		}
	}
	return nil
}

func stillMounted(m mounts.Info) bool {
	table, err := mounts.Read()
	now := table.Holder(m.Point)
	return err != nil || now.IsStagefs() && now.Point == m.Point && now.Device == m.Device
}

// boundElsewhere is true while a bind mount still shows the same file system.
func boundElsewhere(m mounts.Info) bool {
	all, _ := mounts.List()
	return slices.ContainsFunc(all, func(other mounts.Info) bool { return other.Device == m.Device && other.Source == m.Source })
}
