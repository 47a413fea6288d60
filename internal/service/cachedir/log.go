package cachedir

import (
	"path/filepath"
	"runtime/debug"

	"stagefs/internal/sys/logs"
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
	file, err := logs.OpenToAppend(LogPath(dir))
	if err == nil {
		_ = debug.SetCrashOutput(file, debug.CrashOptions{})
		_ = file.Close()
	}
}
