package cachedir

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/base/logs"
	"stagefs/internal/origin"
	"stagefs/internal/service/errand"
)

const sweepLimit = 5 * time.Minute // a scratch tree may hold millions of files

var idPattern = regexp.MustCompile(`^[A-Z2-7]{26,}$`)

// Sweep clears up after every mount of the cache whose keeper and server are both gone: its
// temporary files, its scratch and its directory. Notes stay while their origin is away, and
// outputs that were not staged out stay until [RemoveKeptOutputs].
// Root sweeps another user's cache with that user's rights. It returns a warning for each killed save
// whose bytes it has kept, which the cache's log has too.
func Sweep(dir string) (warnings []string) {
	var stat unix.Stat_t
	if unix.Lstat(dir, &stat) != nil {
		return nil
	}
	othersCanWrite := stat.Mode&0o022 != 0 // They could have planted notes.
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || othersCanWrite {
		return nil
	}
	var owner *origin.Identity
	if int(stat.Uid) != os.Geteuid() {
		owner = &origin.Identity{UID: stat.Uid, GID: stat.Gid}
	}
	parent := filepath.Join(dir, mountsName)
	entries, _ := errand.Run(sweepLimit, owner, func() ([]os.DirEntry, error) { return os.ReadDir(parent) })
	var sweeps sync.WaitGroup
	kept := make([][]string, len(entries))
	for i, entry := range entries {
		if !idPattern.MatchString(entry.Name()) {
			continue
		}
		sweeps.Go(func() {
			kept[i], _ = errand.Run(sweepLimit, owner, func() ([]string, error) {
				return sweepMount(filepath.Join(parent, entry.Name()), owner), nil
			})
		})
	}
	sweeps.Wait()
	for _, partial := range slices.Concat(kept...) {
		warnings = append(warnings, fmt.Sprintf("a job was killed during a save. What it wrote is in %q", partial))
	}
	return warnings
}

func sweepMount(path string, owner *origin.Identity) (kept []string) {
	lock, err := lockDirectory(path)
	if err != nil {
		return nil
	}
	defer lock.Close()
	return clearMount(path, owner)
}

// clearMount returns the partial files that it has made of saves.
func clearMount(path string, owner *origin.Identity) (kept []string) {
	directory, err := openDirectory(path)
	if err != nil {
		return nil
	}
	defer func() { _ = directory.Close() }()
	var stat unix.Stat_t
	if unix.Fstat(int(directory.Fd()), &stat) != nil {
		return nil
	}
	names, _ := directory.Readdirnames(0)
	if holdsOutputs(path) {
		names = slices.DeleteFunc(names, func(name string) bool { return name == scratchName || name == destinationName })
		clearAroundOutputs(path, stat.Dev)
	}
	originAway := false // The other notes then stay untried, since each could cost the same wait.
	for _, name := range names {
		isNote := strings.HasPrefix(name, notePrefix)
		if isNote && !originAway {
			partial, err := followNote(filepath.Join(path, name), owner)
			originAway = err != nil
			if partial != "" {
				kept = append(kept, partial)
				logPartial(filepath.Dir(filepath.Dir(path)), partial)
			}
		}
		if isNote && originAway {
			continue
		}
		removeTree(int(directory.Fd()), name, stat.Dev)
	}
	_ = unix.Rmdir(path)
	return kept
}

func logPartial(dir, partial string) {
	if file, err := logs.OpenToAppend(LogPath(dir)); err == nil {
		slog.New(slog.NewTextHandler(file, nil)).Warn("a job was killed during a save, and what it wrote is kept", "partial", partial)
		_ = file.Close()
	}
}

// removeTree is os.RemoveAll that also gets into unreadable directories, and that stays on one
// file system: a mount inside scratch would lead to someone's real files.
func removeTree(parent int, name string, device uint64) {
	err := unix.Unlinkat(parent, name, 0)
	if !errors.Is(err, unix.EISDIR) {
		return
	}
	// A mount point gives EBUSY, also when it is a bind from the same disk.
	err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	if err == nil || errors.Is(err, unix.EBUSY) {
		return
	}
	var stat unix.Stat_t
	if unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Dev != device {
		return
	}
	// chmod follows links, so it is for our own directories only; root needs none for a job's.
	if stat.Mode&private != private && actingAs(stat.Uid) {
		_ = unix.Fchmodat(parent, name, private, 0)
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	directory := os.NewFile(uintptr(fd), name)
	children, _ := directory.Readdirnames(0)
	for _, child := range children {
		removeTree(fd, child, device)
	}
	_ = directory.Close()
	_ = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}

// actingAs reports whether the calling thread accesses files as that user, who is not root.
func actingAs(uid uint32) bool {
	current, _ := unix.SetfsuidRetUid(-1) // An invalid id changes nothing.
	return current != 0 && current == int(uid)
}
