package job

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"stagefs/internal/service/mounts"
)

// A job may need nothing from a home directory that hangs, so run does without what it would like from there.
// A time limit is not enough: on FUSE, a thread that is stuck keeps its process from ending.

func (p *plan) isInAbsentHome(path string) bool {
	return p.Settings.HomeIsAway && mounts.Within(path, filepath.Clean(os.Getenv("HOME")))
}

// searchPath is PATH for run's own searches, which are mostly for programs that are not there.
func (p *plan) searchPath() string {
	return strings.Join(slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), p.isInAbsentHome), ":")
}
