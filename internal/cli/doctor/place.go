package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/proc"
	"stagefs/internal/sys/process"
)

// localTypes are the file systems that a cache belongs on.
var localTypes = []string{"ext4", "ext3", "xfs", "btrfs", "f2fs", "zfs"}

// PlaceAdvice has a line for a job's summary if the cache directory is private to the job, or in memory.
func PlaceAdvice(cacheDir string) (lines []string) {
	findings, _ := errand.Run(time.Second, nil, func() ([]finding, error) { return judgePlace(cacheDir), nil })
	for _, f := range findings {
		lines = append(lines, plain(f.Meaning)+". Fix: "+plain(f.Fix))
	}
	return lines
}

// judgePlace finds nothing, or why the cache cannot keep data on a disk for the next job.
func judgePlace(cacheDir string) []finding {
	const topic = "cache place"
	table, err := mounts.Read()
	if err != nil {
		return nil
	}
	dir, err := table.Resolve(cacheDir)
	if err != nil {
		return nil
	}
	switch holder := table.Holder(dir); {
	case isPrivate(holder):
		meaning := fmt.Sprintf("%s is private to this job, so the cache in %s ends with it", holder.Point, dir)
		return []finding{withBetterPlace(table, found(warning, topic, meaning), "ask the admins for a directory on a local disk that outlives jobs")}
	case holder.InMemory():
		meaning := fmt.Sprintf("%s is in memory (%s on %s), and not on a disk", dir, holder.Type, holder.Point)
		return []finding{withBetterPlace(table, found(warning, topic, meaning), "set --cache-size to the part of the job's memory that the cache may take")}
	}
	return nil
}

// isPrivate tells a mount that was made for this job alone, as Slurm's job_container/tmpfs makes
// /tmp and /var/tmp: it shows a directory named after the job, or the node's first process lacks it.
func isPrivate(m mounts.Info) bool {
	for _, variable := range process.JobVariables() {
		_, id, _ := strings.Cut(variable, "=")
		if slices.Contains(strings.Split(m.Root, "/"), id) {
			return true
		}
	}
	if m.Point != "/tmp" && m.Point != "/var/tmp" {
		return false
	}
	theirs, ok := proc.InitMounts(m.Point)
	return ok && !slices.ContainsFunc(theirs, func(other *mountinfo.Info) bool {
		return other.Root == m.Root && fmt.Sprint(other.Major, ":", other.Minor) == m.Device
	})
}

// withBetterPlace has the fix name the roomiest lasting directory on a local disk, or says that there is none.
func withBetterPlace(table mounts.Table, f finding, otherwise string) finding {
	var best candidate
	candidates, _ := findCandidates(table)
	for _, c := range candidates {
		if c.disk.free > best.disk.free {
			best = c
		}
	}
	if best.dir == "" {
		return f.fix("this node has no local disk that you can keep a cache on, so " + otherwise)
	}
	f.CacheDir = control.Path(best.cacheDir())
	return f.fix(fmt.Sprintf("pass --cache-dir %s, where %s is free", layout.Quote(best.cacheDir()), report.Size(best.disk.free)))
}

// candidate is a directory on a local disk in which this user could keep a cache from job to job.
type candidate struct {
	dir  string
	disk disk
}

func (c candidate) cacheDir() string {
	return filepath.Join(c.dir, fmt.Sprint("stagefs-", os.Geteuid()))
}

func findCandidates(table mounts.Table) (candidates []candidate, err error) {
	locals, err := mountinfo.GetMounts(mountinfo.FSTypeFilter(localTypes...))
	for _, local := range locals {
		for _, dir := range writablePlaces(table, local) {
			d, err := diskOf(table, dir)
			if err == nil && !isPrivate(d.Info) {
				candidates = append(candidates, candidate{dir, d})
			}
		}
	}
	return candidates, err
}

// writablePlaces lists the usual places for temporary data on a local disk, where this user may write.
func writablePlaces(table mounts.Table, local *mountinfo.Info) (places []string) {
	user := os.Getenv("USER")
	for _, name := range []string{".", "tmp", "var/tmp", "scratch", "scratch/" + user, user} {
		place := filepath.Join(local.Mountpoint, name)
		resolved, _ := table.Resolve(place)
		holder := table.Holder(place)
		// A link or another mount could lead to network storage, where even access(2) can hang.
		onThisDisk := resolved == place && holder.Point == local.Mountpoint && holder.Type == local.FSType
		if onThisDisk && unix.Access(place+"/.", unix.W_OK|unix.X_OK) == nil {
			places = append(places, place)
		}
	}
	return places
}
