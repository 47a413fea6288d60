package siblings

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cacheformat"
	"stagefs/internal/service/mounts"
)

const (
	// A user who has set no cache-dir has a cache in this place, named by this prefix and the uid.
	defaultPrefix, defaultPlace = "stagefs-", "/var/tmp"
	// mostPerUser bounds the processes that one user can have root start.
	mostPerUser = 8
)

// Cache is a cache directory as it is seen from outside.
type Cache struct {
	Dir string
	UID uint32

	label
	// unsure says that it may hold more than its label says: an earlier release has left it without one,
	// or it has mounts, whose jobs may have been killed and have left their scratch.
	unsure bool
	used   time.Time // when a job last began or ended
}

// OfUsers lists the users' caches that root reaches from a cache directory, whose path is resolved: that directory
// if it is a user's, and else its siblings. The one that has rested longest is first. Only root finds any.
func OfUsers(dir string) (caches []Cache) {
	if os.Geteuid() != 0 {
		return nil
	}
	if named, isCache := look(dir); isCache && named.UID != 0 {
		return []Cache{named}
	}
	counts := map[uint32]int{}
	for _, c := range beside(dir) {
		counts[c.UID]++
		if c.UID != 0 && counts[c.UID] <= mostPerUser {
			caches = append(caches, c)
		}
	}
	slices.SortFunc(caches, func(a, b Cache) int { return a.used.Compare(b.used) })
	return caches
}

// beside lists the other caches on own's disk: those in the default place, those that /local/stagefs-$UID
// puts into the same directory, and those that /local/$USER/stagefs puts into a directory of each user's.
func beside(own string) (caches []Cache) {
	table, _ := mounts.Read()
	device := table.Holder(own).Device
	// A link or another mount could lead to storage that hangs.
	onDisk := func(path string) bool { return table.Holder(path).Device == device }
	subdirectories := func(dir string) (paths []string) {
		if !onDisk(dir) {
			return nil
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if path := filepath.Join(dir, entry.Name()); entry.IsDir() && onDisk(path) {
				paths = append(paths, path)
			}
		}
		return paths
	}
	parent := filepath.Dir(own)
	paths := subdirectories(parent)
	if usual, err := table.Resolve(defaultPlace); err == nil {
		isOther := func(path string) bool { return filepath.Base(path) != fmt.Sprint(defaultPrefix, ownerOf(path)) }
		paths = append(paths, slices.DeleteFunc(subdirectories(usual), isOther)...)
	}
	if !isShared(parent) {
		for _, home := range subdirectories(filepath.Dir(parent)) {
			path := filepath.Join(home, filepath.Base(own))
			if onDisk(path) && ownerOf(path) == ownerOf(home) && ownerOf(home) != os.Geteuid() {
				paths = append(paths, path)
			}
		}
	}
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		if c, isCache := look(path); isCache && path != own {
			caches = append(caches, c)
		}
	}
	return caches
}

// isShared reports whether every user can make a cache in a directory.
func isShared(dir string) bool {
	stat, _ := lstat(dir)
	return stat.Mode&0o002 != 0
}

func ownerOf(path string) int {
	stat, _ := lstat(path)
	return int(stat.Uid)
}

func lstat(path string) (stat unix.Stat_t, found bool) {
	err := unix.Lstat(path, &stat)
	return stat, err == nil
}

// look opens nothing. Only root can recognise a cache that has no label.
func look(dir string) (c Cache, isCache bool) {
	top, _ := lstat(dir)
	if top.Mode&unix.S_IFMT != unix.S_IFDIR {
		return c, false
	}
	labels, last := readLabels(dir)
	_, hasFormat := lstat(filepath.Join(dir, cacheformat.FileName))
	if len(labels) == 0 && !hasFormat {
		return c, false
	}
	_, hasIndex := lstat(filepath.Join(dir, "index"))
	mountsDir, hasMountsDir := lstat(filepath.Join(dir, "mounts"))
	const linksOfEmptyDirectory = 2
	hasMounts := hasMountsDir && mountsDir.Nlink != linksOfEmptyDirectory
	c = Cache{Dir: dir, UID: top.Uid, label: last, unsure: len(labels) == 0 || hasMounts, used: time.Unix(mountsDir.Mtim.Unix())}
	return c, len(labels) > 0 || hasIndex || hasMountsDir
}
