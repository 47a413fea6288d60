package client

import (
	"context"
	"os"
	"slices"

	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// Unmounted is a cache as it is seen without a mount, by the paths of its origins.
type Unmounted struct {
	dir     string // empty if we have no cache there
	origins []control.Path
	trees   []control.TreeStatus
	table   mounts.Table
}

// OpenUnmounted looks at a cache directory, and makes nothing.
func OpenUnmounted(given string) Unmounted {
	table, _ := mounts.Read()
	u, _ := errand.Run(statusLookLimit, nil, func() (Unmounted, error) {
		dir, err := cachedir.Check(given, cachedir.Use{Sized: true})
		if err != nil {
			return Unmounted{}, err
		}
		if err := cachedir.Inspect(dir); err != nil {
			return Unmounted{}, err
		}
		trees := control.ReadTrees(dir)
		if _, err := os.Lstat(dir + "/index"); err != nil && len(trees) == 0 {
			return Unmounted{}, err
		}
		origins := cachedir.Origins(dir)
		for _, t := range trees {
			origins = append(origins, t.Source, t.At)
		}
		return Unmounted{dir: dir, origins: origins, trees: trees}, nil
	})
	u.table = table
	return u
}

// AddTrees adds a status that has only the cache's trees, unless its daemon has listed them.
func (u Unmounted) AddTrees(statuses []control.Status) []control.Status {
	if len(u.trees) == 0 || slices.ContainsFunc(statuses, func(s control.Status) bool { return string(s.Cache.Dir) == u.dir }) {
		return statuses
	}
	return append(statuses, control.Status{Cache: control.CacheStatus{Dir: control.Path(u.dir)}, Trees: u.trees})
}

// OriginPath is a path of an origin, outside every stagefs mount.
type OriginPath struct {
	Path   control.Path // with its symbolic links resolved
	Origin string       // a directory to mount that holds it, or that it holds
}

// Sort tells the paths of origins from the rest. A path is an origin's if it is on network
// storage, or if the cache has been used for a directory above or below it.
func (u Unmounted) Sort(paths []string) (onOrigins []OriginPath, rest []string) {
	for _, given := range paths {
		if found, ok := u.find(given); ok {
			onOrigins = append(onOrigins, found)
		} else {
			rest = append(rest, given)
		}
	}
	return onOrigins, rest
}

func (u Unmounted) find(given string) (OriginPath, bool) {
	path, err := u.table.Resolve(given)
	holder := u.table.Holder(path)
	if err != nil || holder.IsStagefs() {
		return OriginPath{}, false
	}
	if holder.Remote() { // The whole mount, since symbolic links may lead anywhere in it.
		return OriginPath{control.Path(path), holder.Point}, true
	}
	at := slices.IndexFunc(u.origins, func(origin control.Path) bool {
		return mounts.Within(path, string(origin)) || mounts.Within(string(origin), path)
	})
	if at < 0 {
		return OriginPath{}, false
	}
	return OriginPath{control.Path(path), string(u.origins[at])}, true
}

// Contents says what is cached under each origin, or under one path. Status.Cache.Dir is empty if
// there is no cache.
func (u Unmounted) Contents(paths ...control.Path) (control.Status, error) {
	var status control.Status
	if len(paths) > 0 {
		status.Path = &control.PathStatus{Path: paths[0]}
	}
	if u.dir == "" {
		return status, nil
	}
	err := keeper.Visit(u.dir, func(ctx context.Context, daemon *rpc.Conn) (err error) {
		if len(paths) > 0 {
			*status.Path, err = control.CachedUnder.Call(ctx, daemon, paths[0])
		} else {
			status.Origins, err = control.CachedByOrigin.Call(ctx, daemon, rpc.Empty{})
		}
		if err != nil {
			return err
		}
		seen, err := control.Inspect.Call(ctx, daemon, rpc.Empty{})
		status.Daemon, status.Cache, status.Mounts = seen.Daemon, seen.Cache, []control.MountStatus{}
		status.Trees = slices.DeleteFunc(seen.Trees, func(t control.TreeStatus) bool { return len(paths) > 0 && !overlaps(t, string(paths[0])) })
		return err
	})
	return status, err
}

func overlaps(t control.TreeStatus, path string) bool {
	return mounts.Within(string(t.Source), path) || mounts.Within(string(t.At), path) || mounts.Within(path, string(t.At))
}

// Evict forgets what is cached under paths.
func (u Unmounted) Evict(paths []OriginPath) (sum control.Tally, err error) {
	if u.dir == "" || len(paths) == 0 {
		return control.Tally{}, nil
	}
	var all []control.Path
	for _, p := range paths {
		all = append(all, p.Path)
	}
	err = keeper.Visit(u.dir, func(ctx context.Context, daemon *rpc.Conn) error {
		for list := range control.Lists(all) {
			tally, err := control.Evict.Call(ctx, daemon, list)
			if err != nil {
				return err
			}
			sum.Add(tally)
		}
		return nil
	})
	return sum, err
}
