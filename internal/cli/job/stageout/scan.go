package stageout

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// instant is a time in nanoseconds since 1970, as files have it.
type instant int64

func now() instant                            { return instant(time.Now().UnixNano()) }
func (t instant) add(d time.Duration) instant { return t + instant(d) }
func (t instant) sub(u instant) time.Duration { return time.Duration(t - u) }

// version is what stat says of a local file. Any change to the file gives it another.
type version struct {
	identity
	mode, uid, gid, links uint32
	size                  int64
	mtime, ctime          instant
}

// identity tells a file from a later one with the same inode number, on a disk that records births.
type identity struct {
	ino   uint64
	birth instant
}

func (v version) kind() uint32    { return v.mode & unix.S_IFMT }
func (v version) isDir() bool     { return v.kind() == unix.S_IFDIR }
func (v version) isLink() bool    { return v.kind() == unix.S_IFLNK }
func (v version) isRegular() bool { return v.kind() == unix.S_IFREG }

// permissions leaves out the set-id bits, as cp does.
func (v version) permissions() uint32 { return v.mode & 0o1777 }

func versionAt(dir int, name string) (version, error) {
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_EMPTY_PATH
	var x unix.Statx_t
	err := unix.Statx(dir, name, flags, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &x)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // Before Linux 4.11, or under a seccomp filter.
		var s unix.Stat_t
		err = unix.Fstatat(dir, name, &s, flags)
		return version{identity{ino: s.Ino}, s.Mode, s.Uid, s.Gid, uint32(s.Nlink), s.Size, instant(s.Mtim.Nano()), instant(s.Ctim.Nano())}, err
	}
	at := func(t unix.StatxTimestamp) instant { return instant(t.Sec*1e9 + int64(t.Nsec)) }
	return version{identity{x.Ino, at(x.Btime)}, uint32(x.Mode), x.Uid, x.Gid, x.Nlink, int64(x.Size), at(x.Mtime), at(x.Ctime)}, err
}

// snapshot is one scan of the local layer. Its paths are relative to that, and the layer itself is ".".
type snapshot struct {
	taken      instant
	entries    map[string]version // files, symbolic links and directories
	whiteouts  map[string]bool
	unreadable map[string]error
	diskFull   bool
}

// lacks reports whether a path is known not to exist.
func (s *snapshot) lacks(path string) bool {
	if _, found := s.entries[path]; found {
		return false
	}
	for ; path != "."; path = filepath.Dir(path) {
		if s.unreadable[path] != nil {
			return false
		}
	}
	return s.unreadable["."] == nil
}

// wasRenamed reports whether a file was renamed, linked or given a mode or time after its last write.
// Within one tick of the clock the file's own times do not show that, but its directory's or its links do.
func (s *snapshot) wasRenamed(path string) bool {
	file := s.entries[path]
	switch {
	case path == ".", file.isRegular() && file.size == 0: // An overlay renames the empty file that it has made.
		return false
	case file.ctime != file.mtime:
		return true
	case file.birth == 0:
		return false
	case file.mtime.sub(file.birth) <= tick: // Its directory's time may be that of its birth.
		return file.isRegular() && file.links > 1
	}
	return s.entries[filepath.Dir(path)].mtime == file.ctime
}

func (s *snapshot) changedSince(limit instant) bool {
	for _, found := range s.entries {
		if found.ctime > limit {
			return true
		}
	}
	return false
}

// scanner reads the local layer. It leaves out sockets, pipes and devices, which hold no data.
type scanner struct {
	root     string
	lastSize int
	// unlocked has the files to which we have given their owner's permission, with the mode that the job had set.
	unlocked map[identity]version
}

var errLayerRemoved = errors.New("$STAGEFS_OUT itself was removed, with all that had not left yet")

// scan takes a snapshot. With unlock, which is for a job that has ended, it also gets past modes that shut the owner out.
func (s *scanner) scan(unlock bool) *snapshot {
	shot := &snapshot{
		taken: now(), entries: make(map[string]version, s.lastSize),
		whiteouts: map[string]bool{}, unreadable: map[string]error{},
	}
	s.visit(shot, unix.AT_FDCWD, s.root, ".", unlock)
	if !shot.entries["."].isDir() && shot.unreadable["."] == nil {
		shot.unreadable["."] = errLayerRemoved
	}
	shot.diskFull = isFull(s.root)
	s.lastSize = len(shot.entries)
	return shot
}

func (s *scanner) visit(shot *snapshot, dir int, name, path string, unlock bool) {
	found, err := s.look(dir, name, unlock)
	if err == nil && found.isDir() {
		err = s.visitChildren(shot, dir, name, path, unlock)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
	case err != nil:
		shot.unreadable[path] = err
	case found.isDir(), found.isRegular(), found.isLink():
		shot.entries[path] = found
	case found.kind() == unix.S_IFCHR: // A job has no use for any other device here.
		shot.whiteouts[path] = true
	}
}

func (s *scanner) visitChildren(shot *snapshot, parent int, name, path string, unlock bool) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	prefix := path + "/"
	if path == "." {
		prefix = ""
	}
	for _, child := range names {
		s.visit(shot, fd, child, prefix+child, unlock)
	}
	return err
}

func (s *scanner) look(dir int, name string, unlock bool) (version, error) {
	found, err := versionAt(dir, name)
	needed := uint32(unix.S_IRUSR)
	if found.isDir() {
		needed = unix.S_IRWXU
	}
	if err == nil && unlock && found.mode&needed != needed && (found.isDir() || found.isRegular()) {
		mode := found.mode
		_ = unix.Fchmodat(dir, name, found.permissions()|needed, 0) // After a failure, reading says what is wrong.
		found, err = versionAt(dir, name)
		found.mode = mode
		s.unlocked[found.identity] = found
	}
	if locked, wasUnlocked := s.unlocked[found.identity]; wasUnlocked && locked.ctime == found.ctime {
		found.mode = locked.mode
	}
	return found, err
}

// isFull reports whether a write to that disk may just have failed. A file system refuses the
// last few blocks, which it has promised to writes that are still in memory.
func isFull(path string) bool {
	const nearlyNone = 1 << 20
	var disk unix.Statfs_t
	if unix.Statfs(path, &disk) != nil {
		return false
	}
	return int64(disk.Bavail)*disk.Frsize < nearlyNone || disk.Files > 0 && disk.Ffree == 0
}

// isOpenForWriting asks the kernel, which grants no read lease on a file that any process has
// open or mapped for writing. On a disk without leases, every file passes for closed.
func isOpenForWriting(path string) bool {
	fd, err := unix.Open(path, readFlags, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	return errors.Is(err, unix.EAGAIN)
}

// isOpaque reports whether a directory of an overlay hides the one that had its name before.
func isOpaque(path string) bool {
	value := make([]byte, 1)
	size, _ := unix.Lgetxattr(path, overlayXattrs+"opaque", value)
	return size == 1 && value[0] == 'y'
}

// overlayXattrs begins the names of those that an overlay with userxattr keeps for itself.
const overlayXattrs = "user.overlay."
