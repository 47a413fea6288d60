package stageout

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// version is what stat says of a local file. Any change to the file gives it another.
type version struct {
	inode        uint64
	mode         uint32
	size         int64
	mtime, ctime unix.Timespec
}

func versionOf(stat *unix.Stat_t) version {
	return version{inode: stat.Ino, mode: stat.Mode, size: stat.Size, mtime: stat.Mtim, ctime: stat.Ctim}
}

func (v version) isDirectory() bool { return v.mode&unix.S_IFMT == unix.S_IFDIR }
func (v version) isLink() bool      { return v.mode&unix.S_IFMT == unix.S_IFLNK }
func (v version) isRegular() bool   { return v.mode&unix.S_IFMT == unix.S_IFREG }

func (v version) changed() time.Time { return time.Unix(v.ctime.Unix()) }

// permissions leaves out the set-id bits, as cp does.
func (v version) permissions() uint32 { return v.mode & 0o1777 }

// snapshot is one scan of the local directory. Its paths are relative to that.
type snapshot struct {
	root       string
	taken      time.Time
	entries    map[string]version // files, symbolic links and directories
	unreadable map[string]error
}

// scan leaves out sockets, pipes and devices, which hold no data. modes is nil while the job runs.
// Afterwards, scan adds the owner's permission to whatever it could not read otherwise, and keeps
// the mode that the job had set in modes.
func scan(root string, modes map[string]uint32) *snapshot {
	s := &snapshot{root: root, taken: time.Now(), entries: map[string]version{}, unreadable: map[string]error{}}
	s.visit(".", modes)
	top, found := s.entries["."]
	delete(s.entries, ".")
	if s.unreadable["."] == nil && (!found || !top.isDirectory()) {
		s.unreadable["."] = errRemoved
	}
	return s
}

var errRemoved = errors.New("the directory itself was removed")

func (s *snapshot) visit(path string, modes map[string]uint32) {
	found, err := s.look(path, modes)
	var children []os.DirEntry
	if err == nil && found.isDirectory() {
		children, err = os.ReadDir(filepath.Join(s.root, path))
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		s.unreadable[path] = err
	case found.isDirectory(), found.isRegular(), found.isLink():
		s.entries[path] = found
	}
	for _, child := range children {
		s.visit(filepath.Join(path, child.Name()), modes)
	}
}

func (s *snapshot) look(path string, modes map[string]uint32) (version, error) {
	full := filepath.Join(s.root, path)
	var stat unix.Stat_t
	if err := unix.Lstat(full, &stat); err != nil {
		return version{}, err
	}
	found := versionOf(&stat)
	needed := uint32(unix.S_IRUSR)
	if found.isDirectory() {
		needed = unix.S_IRWXU
	}
	if modes != nil && found.mode&needed != needed && !found.isLink() {
		modes[path] = found.mode
		_ = unix.Chmod(full, found.permissions()|needed) // After a failure, reading says what is wrong.
		if err := unix.Lstat(full, &stat); err != nil {
			return version{}, err
		}
		found = versionOf(&stat)
	}
	if mode, unlocked := modes[path]; unlocked {
		found.mode = mode
	}
	return found, nil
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

// isOpenForWriting asks the kernel, which grants no read lease on a file that any process has
// open or mapped for writing. On a disk without leases, every file passes for closed.
func isOpenForWriting(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	return errors.Is(err, unix.EAGAIN)
}
