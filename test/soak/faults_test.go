//go:build soak

package soak

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/load"
	"stagefs/test/node"
)

type fault struct {
	name        string
	endsProcess bool // a server or the daemon
	apply       func(*soak)
}

var (
	jobWithDaemonKilled = fault{"the whole job with the daemon is killed", true, (*soak).killJobWithDaemon}
	dirtyJobKilled      = fault{"a whole job with a dirty mapping is killed", false, (*soak).killDirtyJob}
)

// One is picked at a time, so a fault that is listed twice is twice as likely.
var faults = []fault{
	{"kill", true, (*soak).kill},
	{"kill", true, (*soak).kill},
	{"kill", true, (*soak).kill},
	{"two kills in a row", true, func(s *soak) { s.kill(); s.kill() }},
	{"kill in an origin call", true, (*soak).killInACall},
	{"kill in an origin call", true, (*soak).killInACall},
	{"kill in an outage", true, func(s *soak) { s.outage(s.kill) }},
	{"kill in a handover", true, (*soak).killInAHandover},
	{"handover", true, func(s *soak) { s.replace(unix.SIGTERM) }},
	{"a whole job is killed", false, func(s *soak) { s.killJob(s.startJob()) }},
	jobWithDaemonKilled,
	dirtyJobKilled,
	{"outage", false, func(s *soak) { s.outage(func() { s.pause(3 * time.Second) }) }},
	{"damaged data", false, (*soak).damageData},
	{"damaged index", false, func(s *soak) { s.anyDamage().Under(filepath.Join(s.Cache, "index")) }},
	{"cache removed", false, func(s *soak) { _ = os.RemoveAll(s.Cache) }}, // It may be filling again already.
	{"disk full", false, (*soak).fillDisk},
	{"clean", false, func(s *soak) { s.mounts[0].Stagefs("clean") }},
}

func (s *soak) anyMount() *node.Node { return s.mounts[s.IntN(len(s.mounts))] }

// replace signals a server, the daemon or both, in turns.
func (s *soak) replace(signal unix.Signal) {
	ways := []func(*node.Node, unix.Signal){load.ReplaceServer, load.ReplaceDaemon, load.ReplaceBoth}
	ways[s.replaced%len(ways)](s.anyMount(), signal)
	s.replaced++
}

func (s *soak) kill() {
	s.replace(unix.SIGKILL)
	s.kills++
}

func (s *soak) killInACall() {
	held := s.Network(nil)["calls"] + 10 + s.Int64N(30)
	s.Network(node.Net{"hold_call": int(held)})
	s.Eventually("the jobs make that call", func() bool { return s.Network(nil)["calls"] >= held })
	s.kill()
	s.pause(100 * time.Millisecond)
	s.Network(node.Net{"hold_call": 0})
}

func (s *soak) killInAHandover() {
	victims := []int{s.anyMount().ServerPID(), load.DaemonPID(s.mounts[0])}
	victim := victims[s.IntN(len(victims))]
	s.Must(unix.Kill(victim, unix.SIGTERM))
	s.pause(5 * time.Millisecond)
	if unix.Kill(victim, unix.SIGKILL) == nil {
		s.kills++
	}
}

func (s *soak) outage(meanwhile func()) {
	// ENOTCONN from a write or a sync is final, and would end a job.
	kinds := []node.Net{{"stall": 1}, {"errno": int(unix.ENOTCONN), "stall_writes": 1}}
	s.Network(kinds[s.IntN(len(kinds))])
	meanwhile()
	s.Network(node.Net{"stall": 0, "stall_writes": 0, "errno": 0})
}

func (s *soak) anyDamage() load.Damage { return load.Damages[s.IntN(len(load.Damages))] }

func (s *soak) damageData() {
	damage := s.anyDamage()
	if s.passthrough {
		damage = load.Damages[0] // The kernel reads an open copy without asking us, so it may only be deleted.
	}
	damage.Under(filepath.Join(s.Cache, "data"))
}

func (s *soak) fillDisk() {
	free := s.FillDisk()
	for _, job := range s.jobs {
		job.Progress()
	}
	free()
}
