package keeper

import (
	"context"
	"fmt"
	"os"
	"time"

	"stagefs/internal/control"
	"stagefs/internal/mounts"
)

// A daemon must never meet one of its own mounts in an origin. Its calls would wait for its
// own answers: a hand-over pauses the inner mount under them, and once daemon and keeper are
// killed, the waiting thread keeps the device open, so the kernel never ends the wait.

// checkOriginHoldsNoMount refuses an origin that holds a mount of the same cache.
func (k *Keeper) checkOriginHoldsNoMount() error {
	if k.options.Mount.Scratch != nil {
		return nil
	}
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	origin := string(k.options.Mount.Origin)
	for _, m := range table.Stagefs() {
		// One on the origin's own path was made after we opened the origin, and hides nothing from us.
		inside := m.Point != origin && mounts.Within(m.Point, origin)
		if inside && m.Source == string(k.options.Cache.Dir) && table.Holder(m.Point) == m {
			return fmt.Errorf("the origin %s holds the stagefs mount %s, and a daemon cannot read through its own mount. "+
				"Unmount that first, or choose another --cache-dir", origin, m.Point)
		}
	}
	return nil
}

// checkPointIsInNoOrigin refuses a mount point inside an origin that the cache's daemon serves.
// It is for mounts in the keeper's own namespace: the daemon sees none in a job's.
func (k *Keeper) checkPointIsInNoOrigin() error {
	served := k.servedMounts()
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	point := string(k.options.Mount.Point)
	for _, m := range served {
		origin := string(m.Origin)
		// Where a mount covers the origin, ours goes on top of it, and the daemon reads underneath.
		if point != origin && mounts.Within(point, origin) && !table.Holder(origin).IsStagefs() {
			return fmt.Errorf("the mount point %s is inside the origin %s of another mount, and a daemon cannot read "+
				"through its own mount. Mount elsewhere, or choose another --cache-dir", point, origin)
		}
	}
	return nil
}

// servedMounts asks the cache's daemon, if one answers. The mount table names no origins, and
// lacks the mounts of jobs.
func (k *Keeper) servedMounts() []control.MountStatus {
	ctx, cancel := context.WithTimeout(k.ctx, time.Second)
	defer cancel()
	conn, err := k.options.Cache.Address.Dial(ctx, uint32(os.Geteuid()))
	if err != nil {
		return nil
	}
	defer conn.Close()
	return mountsOf(conn, daemonLimit)
}
