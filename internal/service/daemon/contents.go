package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"stagefs/cache"
	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/errand"
	"stagefs/internal/treedir"
)

// noteOrigin adds a mount's origin to the cache's list. Run it in the background: the disk may hang.
func (d *daemon) noteOrigin(mount control.MountSpec) {
	if mount.Scratch != nil {
		return
	}
	d.noting.Lock()
	defer d.noting.Unlock()
	_ = cachedir.NoteOrigin(string(d.spec.Dir), mount.Origin) // If this fails, status lists its files under "/".
}

// command handles a call that needs the index.
func command[Request, Reply any](d *daemon, method rpc.Method[Request, Reply], answer func(Request) Reply) rpc.Handler {
	return method.Handle(func(_ context.Context, request Request) (reply Reply, err error) {
		d.users.Started()
		if !await.Closed(diskLimit, d.ledger.Ready()) {
			return reply, fmt.Errorf("the index of the cache in %s was not read in %v. Check that its disk works, and try again", d.spec.Dir, diskLimit)
		}
		return answer(request), nil
	})
}

func (d *daemon) clean(rpc.Empty) control.Tally { return tallyOf(d.ledger.Clean()) }

func (d *daemon) giveWay(request control.GiveWayRequest) rpc.Empty {
	d.ledger.GiveWay(request.Free.Minus(treedir.Free(string(d.spec.Dir))), request.PinsToo)
	return rpc.Empty{}
}

func (d *daemon) cachedUnder(path control.Path) control.PathStatus {
	status := control.PathStatus{Path: path}
	for _, entry := range d.ledger.Copies(string(path)) {
		status.Add(entry.Files, entry.Bytes, entry.Pinned)
	}
	return status
}

// byOrigin counts each file for the innermost origin that holds it, and puts the largest first.
func (d *daemon) byOrigin(rpc.Empty) (origins []control.PathStatus) {
	sums := map[string]*control.PathStatus{"/": {Path: "/"}}
	for _, origin := range cachedir.Origins(string(d.spec.Dir)) {
		sums[string(origin)] = &control.PathStatus{Path: origin}
	}
	for _, entry := range d.ledger.Copies("/") {
		holder := filepath.Join("/", entry.Path)
		for sums[holder] == nil {
			holder = filepath.Dir(holder)
		}
		sums[holder].Add(entry.Files, entry.Bytes, entry.Pinned)
	}
	for _, path := range slices.Sorted(maps.Keys(sums)) {
		if sums[path].CachedFiles > 0 {
			origins = append(origins, *sums[path])
		}
	}
	slices.SortStableFunc(origins, func(a, b control.PathStatus) int { return cmp.Compare(b.CachedBytes, a.CachedBytes) })
	return origins
}

// evict drops what is cached at and below absolute paths of origins.
func (d *daemon) evict(paths control.PathList) control.Tally {
	var files []string
	for path := range paths.All() {
		for _, entry := range d.ledger.Copies(path) {
			files = append(files, entry.Path)
		}
	}
	return tallyOf(d.ledger.Evict(files))
}

func (d *daemon) resizeTree(request control.ResizeRequest) control.ResizeReply {
	lacking, err := d.ledger.ResizeTree(request.Name, request.Usage)
	reply := control.ResizeReply{Lacking: lacking, Closing: errors.Is(err, cache.ErrClosed)}
	if err != nil {
		reply.Failure = err.Error()
	}
	return reply
}

// trees gives up on a disk that hangs, so that the rest of a status still comes.
func (d *daemon) trees() []control.TreeStatus {
	trees, _ := errand.Run(diskPatience, nil, func() ([]control.TreeStatus, error) { return control.ReadTrees(string(d.spec.Dir)), nil })
	return trees
}

func tallyOf(evicted cache.Evicted) control.Tally {
	return control.Tally{Files: evicted.Files, Bytes: evicted.Bytes, Skipped: evicted.InUse}
}
