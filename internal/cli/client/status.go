package client

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
)

// StatusOf describes the cache behind the mount that holds path, and what it has of that path.
func StatusOf(path string) (control.Status, error) {
	m, rel, found, err := mounts.Find(path)
	if err != nil {
		return control.Status{}, err
	}
	if !found {
		return control.Status{}, fmt.Errorf("%q is not in a stagefs mount. `stagefs status` lists those there are", path)
	}
	status, err := askAbout(m, control.Path(rel))
	nothingCached := err == nil && status.Path != nil && status.Path.CachedFiles == 0
	if !nothingCached || rel == "." || slices.ContainsFunc(status.Mounts, isDown) {
		return status, err
	}
	// Nothing is cached under a symbolic link's own name. Only now is it worth a call into the mount.
	targets, _ := findTargets([]string{path}, statusLookLimit)
	leadsElsewhere := len(targets) == 1 && string(targets[0].paths[0]) != rel
	if leadsElsewhere {
		return askAbout(targets[0].mount, targets[0].paths[0])
	}
	return status, nil
}

func isDown(m control.MountStatus) bool { return m.OriginState == control.OriginDown }

func askAbout(m mounts.Info, path control.Path) (control.Status, error) {
	status, daemonAnswers, err := statusBehind(m, &collector{})
	if err != nil || !daemonAnswers { // Only the daemon knows what is cached.
		return status, err
	}
	cached, err := keeper.Ask(m, control.CachedUnder, path, statusLimit)
	status.Path = &cached
	return status, err
}

// collector asks each cache once, however many of its mounts lead there.
type collector struct {
	caches sync.Map // address and trusted users -> func() (control.Status, error)
}

func (c *collector) collect(cache rpc.Address, trusted []uint32) (control.Status, error) {
	ask := sync.OnceValues(func() (control.Status, error) { return control.Collect(context.Background(), cache, trusted...) })
	first, _ := c.caches.LoadOrStore(fmt.Sprint(cache, trusted), ask)
	status, err := first.(func() (control.Status, error))()
	status.Mounts = slices.Clone(status.Mounts)
	return status, err
}

// statusBehind describes a mount's cache with all its mounts, or for a guest with that one alone.
func statusBehind(m mounts.Info, c *collector) (status control.Status, daemonAnswers bool, err error) {
	mount, err := keeper.Ask(m, control.Describe, rpc.Empty{}, statusLimit)
	if err != nil {
		return status, false, err
	}
	if mount.Guest {
		seen, err := keeper.Ask(m, control.Inspect, rpc.Empty{}, statusLimit)
		status = control.Status{Daemon: seen.Daemon, Cache: seen.Cache, Trees: seen.Trees, Mounts: []control.MountStatus{mount.Report.Mount}}
		return status, seen.Daemon.Version != "", err
	}
	status, lack := c.collect(mount.Address, keeper.Trusted(m))
	if lack != nil {
		status.LackDaemon(mount.CacheDir, lack)
	}
	if len(status.Mounts) == 0 {
		status.Mounts = append(status.Mounts, mount.Report.Mount)
	}
	return status, lack == nil, nil
}
