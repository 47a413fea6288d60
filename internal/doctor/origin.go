package doctor

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stagefs/internal/errand"
	"stagefs/internal/mounts"
)

// Below this round trip, an origin is about as near as the cache's own disk.
const nearby = 100 * time.Microsecond

func examineOrigin(r Request) []finding {
	if r.Origin == "" {
		return []finding{{note, "origin", "none was named, so its latency and locks were not tried", "run `stagefs doctor ORIGIN`"}}
	}
	findings, err := ask("origin", r, probeLimit, syscall.SysProcAttr{})
	switch {
	case errors.Is(err, errand.ErrLate):
		return []finding{{failure, "origin", fmt.Sprintf("%s gave %v, so it cannot be mounted now", r.Origin, err),
			"ask an admin about its server. For jobs, --timeout turns such a hang into an error"}}
	case err != nil:
		return []finding{{failure, "origin", fmt.Sprint(err, ", so it cannot be mounted"),
			"check the path, that its file system is mounted, and that you may read it"}}
	}
	return findings
}

func probeOrigin(r Request) ([]finding, error) {
	table, err := mounts.Read()
	if err != nil {
		return nil, err
	}
	origin, err := table.Resolve(string(r.Origin))
	if err != nil {
		return nil, err
	}
	top, err := os.OpenFile(origin, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	if table, err = mounts.Read(); err != nil { // The open may have set off an automount.
		return nil, err
	}
	holder := table.Holder(origin)
	latency, err := measureLatency(origin, holder.Type)
	return []finding{latency, tryLocks(origin, holder)}, err
}

// measureLatency looks up names that no client can have cached.
func measureLatency(origin, kind string) (finding, error) {
	var trips []time.Duration
	for began := time.Now(); len(trips) < 9 && time.Since(began) < time.Second; {
		asked := time.Now()
		if _, err := os.Lstat(filepath.Join(origin, "stagefs-"+rand.Text())); !errors.Is(err, fs.ErrNotExist) {
			return finding{}, fmt.Errorf("look in %s: %w", origin, errors.Unwrap(err))
		}
		trips = append(trips, time.Since(asked))
	}
	slices.Sort(trips)
	trip := trips[len(trips)/2]
	text := fmt.Sprintf("a lookup in %s (%s) takes %.2f ms", origin, kind, trip.Seconds()*1000)
	if trip < nearby {
		return finding{good, "origin latency", text + ", so a cache helps only if its bandwidth is short", ""}, nil
	}
	return finding{good, "origin latency", text + ". A writable mount pays that at every open; ORIGIN:ro or --ttl saves it", ""}, nil
}

func tryLocks(origin string, holder mounts.Info) finding {
	const topic = "origin locks"
	file, err := namelessFile(origin)
	if err != nil {
		file = anyFile(origin)
	}
	if file == nil {
		return finding{note, topic, "not tried: no file could be made or found there", "name a folder that holds a file, or that you can write to"}
	}
	defer file.Close()
	// The locks are shared, in case the file is someone's. Being refused by another lock shows that they work.
	for _, try := range []struct {
		name string
		err  error
	}{
		{"flock", unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB)},
		{"fcntl", unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_RDLCK})},
	} {
		if try.err != nil && try.err != unix.EAGAIN && try.err != unix.EACCES {
			return finding{warning, topic, fmt.Sprintf("%s failed (%v), so HDF5, SQLite and Hugging Face datasets may fail there", try.name, try.err),
				"pass --locks local, which locks within this node, or ask an admin to mount the origin with locks"}
		}
	}
	if option := localLockOption(holder); option != "" {
		return finding{warning, topic, "it is mounted with " + option + ", so a lock does not keep other nodes out",
			"let only one node write each file, or ask an admin to mount the origin with cluster-wide locks"}
	}
	return finding{good, topic, "flock and fcntl work, so stagefs takes a job's locks on the origin", ""}
}

// anyFile opens a regular file near the top of the origin, if there is one.
func anyFile(origin string) *os.File {
	const mostFolders, mostEntries = 16, 64
	folders := []string{origin}
	for i := 0; i < min(len(folders), mostFolders); i++ {
		dir, err := os.Open(folders[i])
		if err != nil {
			continue
		}
		entries, _ := dir.ReadDir(mostEntries)
		_ = dir.Close()
		for _, entry := range entries {
			if path := filepath.Join(folders[i], entry.Name()); entry.IsDir() {
				folders = append(folders, path)
			} else if entry.Type().IsRegular() {
				if file, err := os.Open(path); err == nil {
					return file
				}
			}
		}
	}
	return nil
}

// localLockOption finds the option with which NFS, Lustre or SMB grants locks without asking its server.
func localLockOption(holder mounts.Info) string {
	lines, _ := mountinfo.GetMounts(func(line *mountinfo.Info) (skip, stop bool) {
		return line.Mountpoint != holder.Point || line.FSType != holder.Type, false
	})
	for _, line := range lines {
		for option := range strings.SplitSeq(line.VFSOptions, ",") {
			if slices.Contains([]string{"nolock", "local_lock=all", "local_lock=flock", "local_lock=posix", "localflock", "nobrl"}, option) {
				return option
			}
		}
	}
	return ""
}
