//go:build soak

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/proc"
	"stagefs/test/load"
	"stagefs/test/node"
)

// mountIDs lists the mounts that have a directory in the cache.
func (s *soak) mountIDs() (ids []string) {
	entries, _ := os.ReadDir(filepath.Join(s.Cache, "mounts"))
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}

func (s *soak) newMountIDs(old []string) []string {
	return slices.DeleteFunc(s.mountIDs(), func(id string) bool { return slices.Contains(old, id) })
}

// doomedJob is a job under `stagefs run`, beside the soak's mounts.
type doomedJob struct {
	*load.Job
	mountIDs []string
}

func (s *soak) startJob() doomedJob {
	user := s.mounts[0]
	others := s.mountIDs()
	seed := s.nextSeed()
	s.killedDirs = append(s.killedDirs, s.BackingPath(fmt.Sprint("work-", seed)))
	const script = `head -c 1048576 /dev/zero >"$TMPDIR/left"; exec loadgen "$@"`
	run := []string{"run", s.Origin, "--cache-size=24M", "--scratch=4M", "--", "sh", "-ec", script, "sh"}
	job := load.Start(s.T(), user.Command("stagefs", slices.Concat(run, jobFlags(seed), []string{s.Origin, s.Backing})...))
	ids := s.newMountIDs(others)
	if len(ids) != 2 {
		s.T().Fatalf("a job with an origin and a scratch has the mounts %q", ids)
	}
	return doomedJob{job, ids}
}

// killJob kills every process of a job at once, as scancel does in the end. Nothing of the job
// can clear up, so that is left to the next one.
func (s *soak) killJob(job doomedJob) {
	s.pause(200 * time.Millisecond)
	family := node.Family(job.PID())
	s.KillAll(family)
	s.kills++
	for pid, line := range family {
		s.Eventually("every thread ends of "+line, func() bool {
			state := proc.StateOf(pid)
			return state == proc.Unseen || state == proc.Zombie
		})
	}
	s.expectClearedUp(job.mountIDs)
}

// killDirtyJob kills a job while the kernel writes the pages of its mapping, because another node changes the file.
func (s *soak) killDirtyJob() {
	name := fmt.Sprint("array-", s.nextSeed())
	s.Put(name, node.MiB)
	s.Must(os.Chmod(s.BackingPath(name), 0o666))
	others := s.mountIDs()
	habit := load.Habits[s.IntN(len(load.Habits))]
	job := s.mounts[0].Command("stagefs", "run", s.Origin, "--cache-size=24M", "--",
		"loadgen", fmt.Sprint("-rest=", slowed(time.Millisecond)), "-dirty", habit, filepath.Join(s.Origin, name))
	dirty := load.StartDirty(s.Node, job)
	ids := s.newMountIDs(others)

	const watched = 64 * node.KiB // a byte that only the mapping changes
	before := s.Read(s.BackingPath(name))[watched]
	file := s.Open(s.BackingPath(name), os.O_WRONLY|os.O_APPEND)
	s.Eventually("the mapping's pages are being written", func() bool {
		s.Write(file, "x")
		return s.Read(s.BackingPath(name))[watched] != before
	})
	s.Must(file.Close())
	dirty.KillWhole(node.Family(job.Process.Pid))
	s.kills++
	s.Must(os.Remove(s.BackingPath(name)))
	s.expectClearedUp(ids)
}

// expectClearedUp runs the job that comes after a killed one, which had those mounts.
func (s *soak) expectClearedUp(mountIDs []string) {
	s.mounts[0].Stagefs("run", s.Origin, "--cache-size=24M", "--quiet", "--", "true")
	s.Eventually("the killed job's scratch and temporary files are gone", func() bool {
		// Files come and go meanwhile, which find takes for an error.
		left := s.Try("find", s.Backing, filepath.Join(s.Cache, "mounts"), "-ignore_readdir_race").Stdout
		hasLeft := slices.ContainsFunc(mountIDs, func(id string) bool { return strings.Contains(left, id) })
		return !hasLeft && len(s.List("/tmp")) == 0
	})
}

// killJobWithDaemon keeps the mounts' keepers from starting the next daemon, so that the job does.
func (s *soak) killJobWithDaemon() {
	daemon := load.DaemonPID(s.mounts[0])
	resume := s.Suspend(node.Running("keeper")...)
	s.Must(unix.Kill(daemon, unix.SIGTERM))
	s.Eventually("the daemon ends", func() bool { return len(node.Running("daemon")) == 0 })
	job := s.startJob()
	resume()
	s.killJob(job)
}
