package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/proc"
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
	unsettled := awaitSaves(func() error {
		_, err := Ask(m, control.Settle, rpc.Empty{}, blipLimit)
		return err
	}, func() (control.MountStatus, error) { return FiguresOf(m) })
	ending := endingWith(m)

	// The connection comes first: once unmounted, the number may go to another mount.
	conn, err := dial(keeperAddress(m.Device), m, promptLimit)
	keeperGone := err != nil
	if keeperGone {
		conn, _ = dial(control.MountAddress(m.Device), m, promptLimit)
	}
	if conn != nil {
		defer conn.Close()
	}
	if err := removeMount(m, force); err != nil {
		return err
	}
	if conn != nil && (force || !boundElsewhere(m)) {
		reply, _ := control.End.CallWithin(finishLimit, conn, control.EndRequest{Force: force})
		if !reply.InUse {
			if !keeperGone && isDetachedKeeper(int(conn.Peer.Pid)) {
				ending = append(ending, int(conn.Peer.Pid))
			}
			for _, pid := range ending { // so that the cache disk can be unmounted next
				awaitExit(pid)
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

// endingWith lists the processes that will end with m: its server and its cache's daemon, unless
// they have other mounts.
func endingWith(m mounts.Info) (pids []int) {
	conn, err := dial(control.MountAddress(m.Device), m, promptLimit)
	if err != nil {
		return nil
	}
	defer conn.Close()
	server := int(conn.Peer.Pid)
	ctx, cancel := context.WithTimeout(context.Background(), promptLimit)
	defer cancel()
	description, err := control.Describe.Call(ctx, conn, rpc.Empty{})
	if err != nil {
		return nil
	}
	status, _ := control.Collect(ctx, description.Address, Trusted(m)...)
	served := 0
	for _, mount := range status.Mounts {
		if mount.ServerPID == server {
			served++
		}
	}
	if len(status.Mounts) == 1 {
		return []int{server, status.Daemon.PID}
	}
	if served == 1 {
		return []int{server}
	}
	return nil
}

// mountOn finds the stagefs mount whose mount point is path.
func mountOn(path string) (m mounts.Info, found bool, err error) {
	table, err := mounts.Read()
	if err != nil {
		return m, false, err
	}
	path, err = table.Resolve(path)
	if err != nil {
		return m, false, err
	}
	m = table.Holder(path)
	return m, m.IsStagefs() && m.Point == path, nil
}

// removeMount takes m out of the mount table, unless someone else has done so.
func removeMount(m mounts.Info, lazy bool) error {
	start := time.Now()
	for pauses := rpc.NewPauses(); stillMounted(m); pauses.Wait(context.Background()) {
		err := errand.Do(finishLimit, nil, func() error { return mounts.Unmount(m.Point, lazy) })
		switch {
		case err == nil || !stillMounted(m):
			return nil
		case errors.Is(err, errand.ErrLate):
			return fmt.Errorf("cannot unmount %s: %w from the storage that it lies on", m.Point, err)
		case !errors.Is(err, unix.EBUSY):
			return err
		case time.Since(start) > promptLimit: // The last close of a process that has just been killed takes a moment.
			return fmt.Errorf("%w. If it is busy, a process has a file open or its working directory there "+
				"(`fuser -vm` on it lists them). End that process, or use --force", err)
		}
	}
	return nil
}

// stillMounted is also true if the mount table cannot be read.
func stillMounted(m mounts.Info) bool {
	table, err := mounts.Read()
	if err != nil {
		return true
	}
	now := table.Holder(m.Point)
	return now.IsStagefs() && now.Point == m.Point && now.Device == m.Device
}

// boundElsewhere is true while a bind mount still shows the same file system.
func boundElsewhere(m mounts.Info) bool {
	all, _ := mounts.List()
	return slices.ContainsFunc(all, func(other mounts.Info) bool { return other.Device == m.Device && other.Source == m.Source })
}

// isDetachedKeeper tells a keeper that exits with its mount from a program with other work.
func isDetachedKeeper(pid int) bool {
	arguments := proc.Arguments(pid)
	exiting := len(arguments) == 0
	isKeeper := len(arguments) > 1 && arguments[0] == "stagefs" && arguments[1] == Command
	return exiting || isKeeper
}

// awaitExit gives a process that is not our child a second to end, all threads of it.
func awaitExit(pid int) {
	await.Until(promptLimit, func() bool {
		state := proc.StateOf(pid)
		return state == proc.Unseen || state == proc.Zombie
	})
}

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
