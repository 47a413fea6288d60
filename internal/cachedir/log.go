package cachedir

import (
	"os"
	"path/filepath"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

const logName = "stagefs.log"

// LogPath is the default log of a cache directory.
func LogPath(dir string) string { return filepath.Join(dir, logName) }

// LogCrashes sends the Go runtime's last words to the cache's log, for a process that has
// no standard error.
func LogCrashes(dir string) {
	if Prepare(dir) != nil {
		return
	}
	file, err := os.OpenFile(LogPath(dir), os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err == nil {
		_ = debug.SetCrashOutput(file, debug.CrashOptions{})
		_ = file.Close()
	}
}
