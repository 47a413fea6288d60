package report

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"stagefs/internal/cli/config"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// linkLookLimit bounds the look at where symbolic links led, which may be a hung origin.
const linkLookLimit = time.Second

// linkAdvice names the directories that symbolic links led to, as arguments for `run`.
// They stay writable, since nothing has seen whether the job writes there.
func (o Outcome) linkAdvice() []string {
	dirs, _ := errand.Run(linkLookLimit, nil, func() ([]control.Path, error) { return directoriesWorthCaching(o.LinkTargets), nil })
	if len(dirs) == 0 {
		return nil
	}
	var arguments []string
	for _, dir := range dirs {
		arguments = append(arguments, ShellWord(control.Path(config.Origin{Path: string(dir)}.String())))
	}
	return []string{Count(o.EscapingLinks, "symbolic link") + " led out of the cache. Add these origins: " + strings.Join(arguments, " ")}
}

// directoriesWorthCaching leaves out targets that are missing, or on the node's own disks.
func directoriesWorthCaching(targets []control.Path) (dirs []control.Path) {
	table, _ := mounts.Read()
	for _, target := range targets {
		dir, err := filepath.EvalSymlinks(string(target))
		holder := table.Holder(dir)
		if err != nil || !holder.Remote() || holder.IsStagefs() {
			continue
		}
		if info, err := os.Stat(dir); err == nil && !info.IsDir() {
			dir = filepath.Dir(dir)
		}
		dirs = append(dirs, control.Path(dir))
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}
