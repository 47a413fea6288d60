package keeper

import (
	"fmt"
	"os"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

// One mount must not read through another of the same cache. The cache knows a file by its path
// on the origin, and lets one server fetch each chunk. An outer mount that is fetching a chunk
// through an inner one could therefore be waited for by that very mount.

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
			return fmt.Errorf("the origin %s holds the stagefs mount %s, and one mount cannot read through another of its cache. "+
				"Unmount that first, or choose another --cache-dir", origin, m.Point)
		}
	}
	return nil
}

// checkPointIsInNoOrigin refuses a mount point inside the origin of another mount of the cache.
// It is for mounts in the keeper's own namespace: no server sees those in a job's.
func (k *Keeper) checkPointIsInNoOrigin() error {
	// The mount table names no origins, and lacks the mounts of jobs.
	status, _ := control.Collect(k.ctx, k.options.Cache.Address, uint32(os.Geteuid()))
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	point := string(k.options.Mount.Point)
	for _, m := range status.Mounts {
		origin := string(m.Origin)
		// Where a mount covers the origin, ours goes on top of it, and the server reads underneath.
		if point != origin && mounts.Within(point, origin) && !table.Holder(origin).IsStagefs() {
			return fmt.Errorf("the mount point %s is inside the origin %s of another mount, and one mount cannot read "+
				"through another of its cache. Mount elsewhere, or choose another --cache-dir", point, origin)
		}
	}
	return nil
}
