//go:build soak

package soak

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/load"
	"stagefs/test/node"
)

var (
	seed  = flag.Int("seed", 1, "seed of the faults and the jobs")
	kills = flag.Int("kills", 4, "how many times a server, the daemon or a job gets SIGKILL")

	// These are for an emulated machine.
	slowdown = flag.Int("slowdown", 1, "by this factor the jobs rest longer, and their time limits and the test's are longer")
	progress = flag.String("progress", "", "a file that gets a line after each fault, to show how far a series has got")
)

const killsPerRound = 20

func TestMain(m *testing.M) { node.Main(m) }

func slowed(usual time.Duration) time.Duration { return usual * time.Duration(*slowdown) }

// jobFlags are loadgen's.
func jobFlags(seed int) []string {
	return []string{
		fmt.Sprint("-seed=", seed), fmt.Sprint("-rest=", slowed(2*time.Millisecond)), fmt.Sprint("-patience=", slowed(90*time.Second)),
	}
}

type soak struct {
	*node.Node
	*rand.Rand
	uid         int
	mounts      []*node.Node
	passthrough bool
	jobs        []*load.Job
	made        map[string]int // by the fault's name
	kills       int
	steps       int
	replaced    int
	seeds       int
	killedDirs  []string // where the jobs that were killed did their writing
}

func TestNoFaultGivesAWrongByteAHangOrALeak(t *testing.T) {
	for name, uid := range map[string]int{"root": 0, "a user": node.User} {
		t.Run(name, func(t *testing.T) {
			node.RunFor(t, slowed(node.Timeout+time.Duration(*kills)*10*time.Second), func(n *node.Node) {
				s := newSoak(n, uid)
				defer func() { t.Logf("seed %d: %d kills, %d checked steps, faults %v", *seed, s.kills, s.steps, s.made) }()
				baseline := s.round(func() {})
				for s.kills < *kills {
					goal := min(*kills, s.kills+killsPerRound)
					s.expectNoGrowth(baseline, s.round(func() {
						s.inflict(jobWithDaemonKilled) // Even the shortest series has these two.
						s.inflict(dirtyJobKilled)
						for s.kills < goal {
							s.inflict(faults[s.IntN(len(faults))])
						}
					}))
				}
				// A kill would hide what a process leaks, so the same ones live through each of the other faults.
				s.expectNoGrowth(baseline, s.round(func() {
					for _, fault := range faults {
						if !fault.endsProcess {
							s.inflict(fault)
						}
					}
				}))
				s.finish()
			})
		})
	}
}

func newSoak(n *node.Node, uid int) *soak {
	s := &soak{Node: n, uid: uid, Rand: rand.New(rand.NewPCG(uint64(*seed), uint64(uid))), made: map[string]int{}}
	n.LoopDisk(96)
	n.Must(unix.Mount("tmp", "/tmp", "tmpfs", 0, "mode=1777")) // Jobs put their mount points there.
	for i := range 30 {
		limit := []int{8 * node.KiB, node.MiB, 6 * node.MiB}[i%3]
		n.Put(fmt.Sprintf("data/%02d", i), 1+s.IntN(limit))
	}
	n.Network(node.Net{"rtt_us": 500})
	for _, ttl := range []string{"0s", "1s"} {
		s.mounts = append(s.mounts, n.As(uid).At("ttl-"+ttl).Mount("--cache-size=24M", "--ttl="+ttl))
	}
	s.passthrough = s.mounts[0].MountStatus().Passthrough
	return s
}

func (s *soak) nextSeed() int {
	s.seeds++
	return *seed*1_000_000 + s.seeds
}

// round runs a job on each mount around some faults, and measures what is in use afterwards.
func (s *soak) round(inflict func()) usage {
	s.jobs = nil
	for _, mount := range s.mounts {
		s.jobs = append(s.jobs, load.On(mount, jobFlags(s.nextSeed())...))
	}
	inflict()
	for _, job := range s.jobs {
		s.steps += job.Progress()
		job.Finish()
	}
	s.Eventually("no file is open and nothing is reserved", func() bool {
		status := s.mounts[0].Status()
		busy := status.Cache.ReservedBytes + status.Cache.Fills
		for _, mount := range status.Mounts {
			busy += mount.OpenFiles
		}
		return busy == 0 && len(status.Mounts) == len(s.mounts)
	})
	return s.usage()
}

func (s *soak) inflict(f fault) {
	s.made[f.name]++
	defer func() {
		if s.T().Failed() {
			s.T().Logf("the last fault: %s", f.name)
		}
	}()
	s.pause(100 * time.Millisecond)
	f.apply(s)
	for _, job := range s.jobs {
		job.Progress()
	}
	if cache := s.mounts[0].Status().Cache; cache.UsedBytes+cache.ReservedBytes > cache.LimitBytes {
		s.T().Fatalf("the cache is over its limit: %+v", cache)
	}
	s.report(f)
}

// report is needed because a test's own output is shown only when the test has ended.
func (s *soak) report(survived fault) {
	if *progress == "" {
		return
	}
	file, err := os.OpenFile(*progress, os.O_WRONLY|os.O_CREATE|os.O_APPEND|unix.O_NOCTTY, 0o644)
	s.Must(err)
	_, err = fmt.Fprintf(file, "soak: user %d, %d of %d kills: %s\n", s.uid, s.kills, *kills, survived.name)
	s.Must(errors.Join(err, file.Close()))
}

func (s *soak) pause(most time.Duration) { time.Sleep(time.Duration(s.Int64N(int64(most)))) }

func (s *soak) finish() {
	for _, mount := range s.mounts {
		mount.Unmount()
	}
	s.WaitForNoProcesses()
	left := s.Sh(s.Root, `find "$1" -name '.*'; find "$2" -path '*/mounts/*'`, s.Backing, filepath.Dir(s.Cache))
	for _, path := range strings.Fields(left) {
		// The checkpoint that a failed job has just replaced is meant to stay.
		kept := strings.HasSuffix(path, ".previous") && slices.Contains(s.killedDirs, filepath.Dir(path))
		if !kept {
			s.T().Errorf("left behind: %s", path)
		}
	}
}
