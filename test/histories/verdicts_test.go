package histories

import (
	"testing"
	"time"
)

// A script feeds the oracle made-up events, on a clock of its own. Process 0 is on node 0, and process 1 on node 1.
type script struct {
	t      *testing.T
	oracle *oracle
	now    time.Time
	origin snapshot
}

const (
	checkpoint = "/model.pt"
	plainFile  = "/out.log"
)

func newScript(t *testing.T, planted tree) *script {
	s := &script{t: t, oracle: newOracle(planted), now: time.Now(), origin: snapshot{files: planted}}
	for node := range nodeCount {
		s.accepts(call{Op: opStart, Process: node, Node: node}, succeeded)
	}
	return s
}

// holds sets what the origin has after the next calls.
func (s *script) holds(files tree, temporaries int) *script {
	s.origin = snapshot{files: files, temporaries: temporaries}
	return s
}

func (s *script) judge(c call, got result) *violation {
	s.now = s.now.Add(time.Millisecond)
	return s.oracle.judge(event{call: c, began: s.now, ended: s.now, got: got}, s.origin)
}

func (s *script) accepts(c call, got result) {
	s.t.Helper()
	if v := s.judge(c, got); v != nil {
		s.t.Fatalf("%v: %v", c, v)
	}
}

func (s *script) rejects(c call, got result) {
	s.t.Helper()
	if s.judge(c, got) == nil {
		s.t.Fatalf("%v may give %v, with %v on the origin", c, got, s.origin)
	}
}

func (s *script) opens(process int, name string, mode openMode) {
	s.t.Helper()
	s.accepts(call{Op: opOpen, Process: process, Path: name, Mode: mode}, succeeded)
}

func (s *script) writes(process, offset int, data string) {
	s.t.Helper()
	s.accepts(call{Op: opPwrite, Process: process, Offset: offset, Data: data}, succeeded)
}

func TestTheOtherNodeMaySeeTheOldCheckpointOnlyUntilTheClose(t *testing.T) {
	s := newScript(t, tree{checkpoint: "AA"})
	s.holds(tree{checkpoint: "AA"}, 1).opens(0, checkpoint, "w")
	s.writes(0, 0, "b")
	s.rejects(call{Op: opCat, Process: 0, Path: checkpoint}, result{Value: "AA"})
	s.accepts(call{Op: opCat, Process: 1, Path: checkpoint}, result{Value: "AA"})
	s.rejects(call{Op: opClose}, succeeded)
	s.holds(tree{checkpoint: "b"}, 0).accepts(call{Op: opClose}, succeeded)
	s.rejects(call{Op: opCat, Process: 1, Path: checkpoint}, result{Value: "AA"})
}

func TestAnErrorNeedsACause(t *testing.T) {
	s := newScript(t, tree{checkpoint: "AA"})
	s.holds(tree{checkpoint: "AA"}, 1).opens(0, checkpoint, "w")
	s.rejects(call{Op: opPwrite, Data: "b"}, stale)
	s.holds(tree{checkpoint: "AA"}, 0).rejects(call{Op: opClose}, stale)
}

func TestAKilledSaveMayNotDeleteTheOnlyCopy(t *testing.T) {
	s := newScript(t, tree{})
	s.holds(tree{}, 1).opens(0, checkpoint, "w")
	s.writes(0, 0, "b")
	s.holds(tree{}, 0).rejects(call{Op: opKill}, succeeded)
	s.holds(tree{"/.model.pt.partial": "b"}, 0).accepts(call{Op: opKill}, succeeded)
}

func TestASaveMayNotDropAnotherNodesWriteInSilence(t *testing.T) {
	s := newScript(t, tree{checkpoint: "AA"})
	s.holds(tree{checkpoint: "AA"}, 1).opens(0, checkpoint, "w")
	s.writes(0, 0, "b")
	s.opens(1, checkpoint, "r+")
	s.holds(tree{checkpoint: "Ac"}, 1).writes(1, 1, "c")
	s.holds(tree{checkpoint: "b"}, 0).rejects(call{Op: opClose}, succeeded)
	s.holds(tree{checkpoint: "Ac"}, 0).rejects(call{Op: opClose}, succeeded)
	s.holds(tree{checkpoint: "bc"}, 0).accepts(call{Op: opClose}, succeeded)
}

func TestASaveMayNotEscapeAnotherNodesLock(t *testing.T) {
	s := newScript(t, tree{checkpoint: "AA"})
	s.opens(1, checkpoint, "r")
	s.accepts(call{Op: opFlock, Process: 1, Lock: exclusive}, succeeded)
	s.holds(tree{checkpoint: "AA"}, 1).opens(0, checkpoint, "w")
	s.rejects(call{Op: opFlock, Lock: exclusive}, succeeded)
	s.holds(tree{checkpoint: ""}, 0).rejects(call{Op: opFlock, Lock: exclusive}, succeeded)
	s.accepts(call{Op: opFlock, Lock: exclusive}, refused)
}

func TestOnlyARestedVersionMayBeReadLateAndNeverMixed(t *testing.T) {
	s := newScript(t, tree{plainFile: "AA"})
	read := call{Op: opPread, Length: maxBlock}
	s.opens(0, plainFile, "r")
	s.opens(1, plainFile, "r+")
	s.holds(tree{plainFile: "bb"}, 0).writes(1, 0, "bb")
	s.rejects(read, result{Value: "Ab"})
	s.accepts(read, result{Value: "AA"})
	s.now = s.now.Add(moment)
	s.rejects(read, result{Value: "AA"})
	s.accepts(read, result{Value: "bb"})
	s.holds(tree{plainFile: "cc"}, 0).writes(1, 0, "cc")
	s.rejects(read, result{Value: "bb"})
}

func TestAProcessMayNotFollowItsDirectorysName(t *testing.T) {
	s := newScript(t, tree{})
	create := call{Op: opOpen, Path: "out.log", Mode: "w"}
	s.accepts(call{Op: opMoveDir, Process: 1, Path: "/run", NewPath: "/old"}, succeeded)
	s.accepts(call{Op: opMkdir, Process: 1, Path: "/run"}, succeeded)
	s.rejects(create, notFound)
	s.accepts(create, stale)
	s.holds(tree{"/run/out.log": ""}, 0).rejects(create, succeeded)
	s.holds(tree{"/old/out.log": ""}, 0).accepts(create, succeeded)
}
