package cachedir

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/errand"
	"stagefs/internal/origin"
)

const sweepLimit = 5 * time.Minute // a scratch tree may hold millions of files

var idPattern = regexp.MustCompile(`^[A-Z2-7]{26,}$`)

// Sweep clears up after every mount of the cache whose keeper and daemon are both gone: its
// hidden siblings, its scratch and its folder. Notes stay while their origin is away.
// Root sweeps another user's cache with that user's rights.
func Sweep(dir string) {
	var stat unix.Stat_t
	if unix.Lstat(dir, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR || stat.Mode&0o022 != 0 {
		return
	}
	var owner *origin.Identity
	if int(stat.Uid) != os.Geteuid() {
		owner = &origin.Identity{UID: stat.Uid, GID: stat.Gid}
	}
	parent := filepath.Join(dir, mountsName)
	entries, _ := errand.Run(sweepLimit, owner, func() ([]os.DirEntry, error) { return os.ReadDir(parent) })
	var sweeps sync.WaitGroup
	for _, entry := range entries {
		if !idPattern.MatchString(entry.Name()) {
			continue
		}
		sweeps.Go(func() {
			_ = errand.Do(sweepLimit, owner, func() error {
				sweepFolder(filepath.Join(parent, entry.Name()), owner)
				return nil
			})
		})
	}
	sweeps.Wait()
}

func sweepFolder(path string, owner *origin.Identity) {
	if lock, err := lockFolder(path); err == nil {
		clearFolder(path, owner)
		_ = lock.Close()
	}
}

func clearFolder(path string, owner *origin.Identity) {
	folder, err := openFolder(path)
	if err != nil {
		return
	}
	defer func() { _ = folder.Close() }()
	var stat unix.Stat_t
	if unix.Fstat(int(folder.Fd()), &stat) != nil {
		return
	}
	names, _ := folder.Readdirnames(0)
	originAway := false
	for _, name := range names {
		if strings.HasPrefix(name, notePrefix) {
			if originAway = originAway || followNote(filepath.Join(path, name), owner) != nil; originAway {
				continue
			}
		}
		removeTree(int(folder.Fd()), name, stat.Dev)
	}
	_ = unix.Rmdir(path)
}

// removeTree is os.RemoveAll that also gets into unreadable folders, and that stays on one
// file system: a mount inside scratch would lead to someone's real files.
func removeTree(parent int, name string, device uint64) {
	if err := unix.Unlinkat(parent, name, 0); !errors.Is(err, unix.EISDIR) {
		return
	}
	// A mount point gives EBUSY, also when it is a bind from the same disk.
	if err := unix.Unlinkat(parent, name, unix.AT_REMOVEDIR); err == nil || errors.Is(err, unix.EBUSY) {
		return
	}
	var stat unix.Stat_t
	if unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Dev != device {
		return
	}
	// chmod follows links, so it is for our own folders only; root needs none for a job's.
	if stat.Mode&private != private && actingAs(stat.Uid) {
		_ = unix.Fchmodat(parent, name, private, 0)
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	folder := os.NewFile(uintptr(fd), name)
	children, _ := folder.Readdirnames(0)
	for _, child := range children {
		removeTree(fd, child, device)
	}
	_ = folder.Close()
	_ = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}

func actingAs(uid uint32) bool {
	current, _ := unix.SetfsuidRetUid(-1) // An invalid id changes nothing.
	return current != 0 && current == int(uid)
}
