package cachedir

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"stagefs/internal/service/mounts"
)

// Use is what a cache directory is wanted for. Its paths are resolved, or empty.
type Use struct {
	Origin, Point string
	Sized         bool // the user gave --cache-size
}

// Locate returns dir with its symbolic links resolved. It need not exist.
func Locate(dir string) (string, error) {
	full, err := mounts.Abs(dir)
	if err != nil {
		return "", err
	}
	table, err := mounts.Read()
	if err != nil {
		return "", err
	}
	for path := full; path != "/"; path = filepath.Dir(path) {
		if !table.Holder(path).IsStagefs() && plantedLink(path) {
			return "", Refuse(dir, "%s is a symbolic link that another user made", path)
		}
	}
	return table.Resolve(full)
}

// plantedLink spots a link that someone else put in a shared directory such as /var/tmp.
func plantedLink(path string) bool {
	link, err := os.Lstat(path)
	if err != nil || link.Mode()&fs.ModeSymlink == 0 {
		return false
	}
	if ownerOf(link) == 0 || ownerOf(link) == os.Geteuid() {
		return false
	}
	parent, err := os.Stat(filepath.Dir(path))
	return err != nil || ownerOf(parent) != ownerOf(link)
}

// Check locates dir, and refuses a place where a cache would do harm. It creates nothing.
func Check(dir string, use Use) (string, error) {
	dir, err := Locate(dir)
	if err != nil {
		return "", err
	}
	table, err := mounts.Read()
	if err != nil {
		return "", err
	}
	switch disk := table.Holder(dir); {
	case use.Origin != "" && mounts.Within(dir, use.Origin):
		return "", Refuse(dir, "it is inside the origin %s", use.Origin)
	case use.Origin != "" && mounts.Within(use.Origin, dir):
		return "", Refuse(dir, "it holds the origin %s", use.Origin)
	case use.Point != "" && mounts.Within(dir, use.Point):
		return "", Refuse(dir, "the mount on %s would hide it", use.Point)
	case disk.Remote():
		return "", Refuse(dir, "it is on network storage or FUSE (%s on %s), not on a local disk", disk.Type, disk.Point)
	case slices.Contains([]string{"/tmp", "/var/tmp", "/dev/shm"}, dir):
		return "", Refuse(dir, "all users share it, and the cache needs a directory of its own such as %s/stagefs-%d", dir, os.Geteuid())
	case disk.InMemory() && !use.Sized:
		refusal := Refuse(dir, "it is on a %s, so cached data would take the job's memory", disk.Type)
		refusal.Fix = "Choose a local disk with --cache-dir, or say how much it may take with --cache-size"
		return "", refusal
	}
	return dir, nil
}

func ownerOf(info fs.FileInfo) int {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return -1
	}
	return int(stat.Uid)
}
