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
	"sync"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/proc"
)

// An origin with a shorter round trip than this answers about as fast as the cache's own disk.
const nearby = 100 * time.Microsecond

// staleAfterLock are the clients that keep their pages when a lock is granted.
var staleAfterLock = []string{"fuse.glusterfs", "fuse.ceph-fuse"}

// examineOrigins probes all at once, so that several hung origins cost one wait.
func examineOrigins(r Request) []finding {
	if len(r.Origins) == 0 {
		return listNetworkMounts()
	}
	findings := make([][]finding, len(r.Origins))
	var all sync.WaitGroup
	for i, origin := range r.Origins {
		all.Go(func() { findings[i] = examineOrigin(origin) })
	}
	all.Wait()
	return slices.Concat(findings...)
}

// listNetworkMounts reads only the mount table, so it triggers no automount and waits for no server.
func listNetworkMounts() (findings []finding) {
	table, _ := mounts.Read() // The cache's finding has reported a failure.
	for _, m := range table.Network() {
		findings = append(findings, found(good, "network mount", fmt.Sprintf("%s (%s)", m.Point, m.Type)))
	}
	meaning := "none was named. `stagefs doctor ORIGIN` tries one's latency and locks"
	if len(findings) == 0 {
		meaning = "none was named, and this node has no network storage mounted just now"
	}
	return append(findings, found(note, "origin", meaning))
}

func examineOrigin(origin control.Path) []finding {
	findings, err := runProbe("origin", Request{Origins: []control.Path{origin}}, probeLimit, syscall.SysProcAttr{})
	switch {
	case errors.Is(err, errand.ErrLate):
		return []finding{found(failure, "origin", fmt.Sprintf("%s gave %v, so it cannot be mounted now", origin, err)).
			fix("ask an admin about its server. For jobs, --timeout turns such a hang into an error")}
	case err != nil:
		return []finding{found(failure, "origin", fmt.Sprint(err, ", so it cannot be mounted")).
			fix("check the path, that its file system is mounted, and that you may read it")}
	}
	return findings
}

func probeOrigin(r Request) ([]finding, error) {
	table, err := mounts.Read()
	if err != nil {
		return nil, err
	}
	origin, err := table.Resolve(string(r.Origins[0]))
	if err != nil {
		return nil, err
	}
	top, err := os.OpenFile(origin, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	table, err = mounts.Read() // The open may have set off an automount.
	if err != nil {
		return nil, err
	}
	holder := table.Holder(origin)
	latency, err := measureLatency(origin, holder.Type)
	return []finding{latency, tryLocks(origin, holder)}, err
}

// measureLatency looks up names that no client can have cached.
func measureLatency(origin, kind string) (finding, error) {
	var trips []time.Duration
	const lookups = 9
	for began := time.Now(); len(trips) < lookups && time.Since(began) < time.Second; {
		asked := time.Now()
		_, err := os.Lstat(filepath.Join(origin, "stagefs-"+rand.Text()))
		if !errors.Is(err, fs.ErrNotExist) {
			return finding{}, fmt.Errorf("look in %s: %w", origin, errors.Unwrap(err))
		}
		trips = append(trips, time.Since(asked))
	}
	slices.Sort(trips)
	trip := trips[len(trips)/2]
	text := fmt.Sprintf("a lookup in %s (%s) takes %.2f ms", origin, kind, trip.Seconds()*1000)
	if trip < nearby {
		return found(good, "origin latency", text+", so a cache helps only if its bandwidth is short"), nil
	}
	return found(good, "origin latency", text+". A writable mount pays that at every open; ORIGIN:ro or ORIGIN:static saves it"), nil
}

func tryLocks(origin string, holder mounts.Info) finding {
	const topic = "origin locks"
	file, err := namelessFile(origin)
	if err != nil {
		file = anyFile(origin)
	}
	if file == nil {
		return found(note, topic, "not tried: that takes a directory that holds a file, or that you can write to")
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
		heldByAnother := errors.Is(try.err, unix.EAGAIN) || errors.Is(try.err, unix.EACCES)
		if try.err != nil && !heldByAnother {
			return found(warning, topic, fmt.Sprintf("%s failed (%v), so HDF5, SQLite and Hugging Face datasets may fail there", try.name, try.err)).
				fix("pass --locks local, which locks within this node")
		}
	}
	const oneWriter = "let only one node write each file"
	if slices.Contains(staleAfterLock, holder.Type) {
		return found(warning, topic, "a lock keeps other nodes out, but "+holder.Type+" may still give old data after it, "+
			"so updates under a lock can be lost, with or without stagefs").fix(oneWriter)
	}
	isFUSE := strings.HasPrefix(holder.Type, "fuse")
	if holder.Type == "fuse.sshfs" || isFUSE && proc.KernelHoldsLock(file) {
		return found(warning, topic, holder.Type+" grants locks on this node alone, so a lock does not keep other nodes out").fix(oneWriter)
	}
	if option := localLockOption(holder); option != "" {
		return found(warning, topic, "it is mounted with "+option+", so a lock does not keep other nodes out").
			fix(oneWriter)
	}
	return found(good, topic, "flock and fcntl work, so stagefs takes a job's locks on the origin. "+
		"One node cannot try whether its client gives other nodes' writes after a lock")
}

// anyFile opens a regular file near the top of the origin, if there is one.
func anyFile(origin string) *os.File {
	const mostDirectories, mostEntries = 16, 64
	directories := []string{origin}
	for i := 0; i < min(len(directories), mostDirectories); i++ {
		dir, err := os.Open(directories[i])
		if err != nil {
			continue
		}
		entries, _ := dir.ReadDir(mostEntries)
		_ = dir.Close()
		for _, entry := range entries {
			path := filepath.Join(directories[i], entry.Name())
			switch {
			case entry.IsDir():
				directories = append(directories, path)
			case entry.Type().IsRegular():
				file, err := os.Open(path)
				if err == nil {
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
