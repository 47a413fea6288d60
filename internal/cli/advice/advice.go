// Package advice notices settings and origins that work, but are probably not what the user meant.
// It only ever warns, and says nothing about a place that is slow to answer.
package advice

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// lookLimit is how long a warning may hold a job up.
const lookLimit = time.Second

var localTypes = []string{"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "ramfs", "tmpfs", "xfs", "zfs"}

// CacheSize warns of a --cache-size that is larger than the cache's whole disk.
func CacheSize(settings config.Settings) (warnings []string) {
	if settings.CacheSize == nil || settings.CacheSize.Bytes == 0 {
		return nil
	}
	disk, err := errand.Run(lookLimit, nil, func() (int64, error) { return diskSize(settings.CacheDir) })
	if err != nil || disk == 0 || settings.CacheSize.Bytes <= disk {
		return nil
	}
	return []string{fmt.Sprintf("--cache-size is %s, but the disk of %q has only %s, so the cache will stay smaller. "+
		"Choose a larger disk with --cache-dir, or give a share such as 80%%",
		report.Size(settings.CacheSize.Bytes), settings.CacheDir, report.Size(disk))}
}

// diskSize is the size of the file system that holds dir, or that would hold it once it is made.
func diskSize(dir string) (int64, error) {
	for {
		var stats unix.Statfs_t
		err := unix.Statfs(dir, &stats)
		if !errors.Is(err, unix.ENOENT) || dir == "/" {
			return int64(stats.Blocks) * stats.Frsize, err
		}
		dir = filepath.Dir(dir)
	}
}

// LocalOrigin warns of an origin that is on this node already.
func LocalOrigin(path string) (warnings []string) {
	table, err := mounts.Read()
	if err != nil {
		return nil
	}
	resolved, err := errand.Run(lookLimit, nil, func() (string, error) { return resolveExisting(path, table) })
	if err != nil {
		return nil
	}
	holder := table.Holder(resolved)
	if !slices.Contains(localTypes, holder.Type) || holdsNetworkMount(resolved) {
		return nil
	}
	return []string{fmt.Sprintf("%q is on this node already (%s), so caching it helps only if the cache's disk is faster. "+
		"`stagefs doctor` lists the network mounts", path, holder.Type)}
}

// resolveExisting follows the links in a path. One that is plainly on network storage is returned
// as it is, which spares the usual job a round trip for each of its components.
func resolveExisting(path string, table mounts.Table) (string, error) {
	if filepath.IsAbs(path) && table.Holder(filepath.Clean(path)).Remote() {
		return filepath.Clean(path), nil
	}
	resolved, err := table.Resolve(path)
	if err != nil {
		return "", err
	}
	return resolved, unix.Access(resolved, unix.F_OK)
}

func holdsNetworkMount(path string) bool {
	lines, _ := mountinfo.GetMounts(nil)
	return slices.ContainsFunc(lines, func(line *mountinfo.Info) bool {
		leadsAway := line.FSType == "autofs" || mounts.Info{Type: line.FSType}.Remote()
		return leadsAway && mounts.Within(line.Mountpoint, path)
	})
}

// modeSpellings maps what people type after an origin's colon to the mode that they mean.
var modeSpellings = map[string]string{
	"ro": "ro", "r": "ro", "readonly": "ro", "read-only": "ro", "r0": "ro",
	"rw": "rw", "w": "rw",
	"static": "static",
}

// MistypedMode adds the right spelling to the error of an origin whose path ends in something like
// a mode. Such a path is tried first, because a directory may have that very name.
func MistypedMode(path string, err error) error {
	colon := strings.LastIndexByte(path, ':')
	if err == nil || colon < 0 {
		return err
	}
	mode, known := modeSpellings[strings.ToLower(path[colon+1:])]
	if !known {
		return err
	}
	return fmt.Errorf("%w. Did you mean %q?", err, path[:colon]+":"+mode)
}
