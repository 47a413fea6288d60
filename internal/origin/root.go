package origin

import (
	"cmp"
	"log/slog"

	"golang.org/x/sys/unix"
)

// OpenRoot opens a directory, and describes it as an origin that logs nothing. It may hang.
func OpenRoot(path string) (Config, error) {
	// O_PATH checks no permission of its own, but "." needs the right to search.
	fd, err := unix.Open(path+"/.", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return Config{}, err
	}
	var stat unix.Stat_t
	var disk unix.Statfs_t
	if err := cmp.Or(unix.Fstat(fd, &stat), statfs(fd, &disk)); err != nil {
		_ = unix.Close(fd)
		return Config{}, err
	}
	return Config{Root: fd, Path: path, Type: int64(disk.Type), Inode: stat.Ino, Log: slog.New(slog.DiscardHandler)}, nil
}
