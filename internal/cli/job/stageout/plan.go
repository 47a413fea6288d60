package stageout

import "path/filepath"

// newRound plans a round from the last look.
func (m *Mirror) newRound(paths, removals []string, f fate) *round {
	r := &round{
		delivering: m.delivering, shot: m.diff.snapshot, fate: f,
		changes: make(map[string]*change, len(paths)), gone: m.diff.gone, removals: removals, keepsOld: m.keepsOld,
	}
	cut := m.findCut(f)
	for _, path := range paths {
		r.changes[path] = m.newChange(path, f)
		r.changes[path].cut = cut[path]
	}
	return r
}

func (m *Mirror) newChange(path string, f fate) *change {
	s := m.watch.sightings[path]
	earlier, known := m.record.get(path)
	c := &change{path: path, source: source{path: filepath.Join(m.layer.Files, path), version: s.version}, diskFull: s.diskFull}
	c.openUntil = s.openUntil
	jobGoesOn := f.ended == 0 || f.others
	c.growing = jobGoesOn && (s.isOpen() || s.isLog)
	c.mayHold = s.holdEnds == 0 || m.watch.taken < s.holdEnds

	hasLeftOpen := earlier.growing && earlier.local.identity == s.identity
	c.isLog = (s.isLog || hasLeftOpen || s.isRegular() && hasLogName(path)) && m.watch.mayLeaveOpen(path)

	// A private copy of a small file costs little, so it is taken before a round has failed for want of it.
	isRewritten := (known || s.lostVersion) && s.size <= chunkSize
	c.restless = jobGoesOn && (m.restless[path] || isRewritten)

	// An open log may start anew, as with `> log` in a job that has been submitted again.
	mayStartAnew := hasLogName(path) || filepath.Ext(path) == ".txt" || hasLeftOpen && s.size < earlier.local.size
	c.mayReplace = !c.growing || s.isOpen() && s.isLog && mayStartAnew
	return c
}

// findCut goes by the record in a late delivery, and adds what the times tell if the job never judged its end.
func (m *Mirror) findCut(f fate) map[string]bool {
	cut := map[string]bool{}
	if !m.late || !m.state.Ended {
		cut = f.findCut(m.diff.snapshot, m.watch.sightings)
	}
	if m.late {
		for _, path := range m.state.Cut {
			cut[string(path)] = true
		}
	}
	return cut
}
