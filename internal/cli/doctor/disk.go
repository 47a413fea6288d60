package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

const (
	anotherDisk = "choose another disk with --cache-dir"
	littleSpace = 1 << 30
	fewInodes   = 10_000
)

func examineDisks(r Request) []finding {
	cache, err := runProbe("cache", r, probeLimit, syscall.SysProcAttr{})
	if err != nil {
		cache = []finding{found(failure, cacheTopic, fmt.Sprintf("cannot look at %s: %v", r.Cache.Dir, err)).fix(anotherDisk)}
	}
	others, err := runProbe("disks", r, probeLimit, syscall.SysProcAttr{})
	if err != nil {
		others = []finding{found(warning, "other disks", fmt.Sprint("cannot look at them: ", err)).rootsFix("check `dmesg` for a failing disk")}
	}
	return slices.Concat(cache, others, examineTmp())
}

// disk is a file system, as this user finds it.
type disk struct {
	mounts.Info
	size, free int64
	stats      unix.Statfs_t
	spinning   bool
}

func diskOf(table mounts.Table, dir string) (d disk, err error) {
	d.Info = table.Holder(dir)
	err = unix.Statfs(dir, &d.stats)
	d.size, d.free = int64(d.stats.Blocks)*d.stats.Frsize, int64(d.stats.Bavail)*d.stats.Frsize
	for _, queue := range []string{"/queue", "/../queue"} { // A partition's queue is its disk's.
		flag, _ := os.ReadFile("/sys/dev/block/" + d.Device + queue + "/rotational")
		d.spinning = d.spinning || strings.HasPrefix(string(flag), "1")
	}
	return d, err
}

func (d disk) String() string {
	kind := d.Type + " on " + d.Point
	if d.spinning {
		kind += ", a spinning or virtual disk"
	}
	return kind
}

func (d disk) bytes(s control.Size) int64 { return s.Bytes + int64(s.Percent/100*float64(d.size)) }

// nearestDirectory is dir, or the directory that it would be made in.
func nearestDirectory(dir string) string {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return dir
}

// probeDisks looks for a local disk that has twice the free space of the cache's, or is an SSD where that one spins.
func probeDisks(r Request) ([]finding, error) {
	const topic = "other disks"
	table, err := mounts.Read()
	if err != nil {
		return nil, err
	}
	if unfit := judgePlace(string(r.Cache.Dir)); unfit != nil {
		return unfit, nil
	}
	best := cacheDisk(table, string(r.Cache.Dir))
	verdict := found(good, topic, "no local disk that you can write to would hold the cache better")
	candidates, err := findCandidates(table)
	for _, c := range candidates {
		if c.disk.beats(best) {
			best = c.disk
			verdict = found(note, topic, fmt.Sprintf("%s (%v) has %s free, and would hold the cache better", c.dir, c.disk, report.Size(c.disk.free))).
				fix(fmt.Sprintf("pass --cache-dir %s, or set cache-dir in ~/.config/stagefs.toml", c.cacheDir()))
			verdict.CacheDir = control.Path(c.cacheDir())
		}
	}
	return []finding{verdict}, err
}

// cacheDisk is the local disk that holds the cache directory. It is empty if the directory is on none.
func cacheDisk(table mounts.Table, cacheDir string) disk {
	dir, err := table.Resolve(cacheDir)
	if err != nil {
		return disk{}
	}
	holder := table.Holder(dir)
	if holder.Remote() || holder.InMemory() {
		return disk{}
	}
	d, _ := diskOf(table, nearestDirectory(dir))
	return d
}

// beats tells whether moving the cache from other to d is worth suggesting.
func (d disk) beats(other disk) bool {
	switch {
	case d.Device == other.Device || d.free < littleSpace:
		return false
	case d.spinning == other.spinning:
		return d.free > 2*other.free
	case other.spinning:
		return d.free > other.free/2
	}
	return other.free < littleSpace
}

func examineTmp() []finding {
	table, err := mounts.Read()
	if err != nil {
		return nil // The cache's line has said so.
	}
	var findings []finding
	for _, dir := range slices.Compact([]string{"/tmp", filepath.Clean(os.TempDir())}) {
		topic := dir
		if dir != "/tmp" {
			topic = "TMPDIR"
		}
		const fix = "give jobs a TMPDIR on local disk with `stagefs run --scratch auto`"
		resolved, err := table.Resolve(dir)
		switch holder := table.Holder(resolved); {
		case err != nil:
			findings = append(findings, found(warning, topic, err.Error()).fix(fix))
		case holder.InMemory():
			findings = append(findings, found(warning, topic, fmt.Sprintf("%s is a %s, so temporary files take the job's memory", dir, holder.Type)).fix(fix))
		default:
			findings = append(findings, found(good, topic, fmt.Sprintf("%s is on %s, so temporary files take no memory", dir, holder.Type)))
		}
	}
	return findings
}
