package stageout

import (
	"cmp"
	"path/filepath"

	"stagefs/internal/publish"
)

// judge decides the doubt about each file. It returns false if the round has to wait for the job's outcome.
func (r *round) judge() (goOn bool) {
	if r.ofLogs {
		return true
	}
	goOn = true
	var judged []*change
	for _, c := range r.changes {
		if c.err != nil || c.isLog || c.growing || c.way == amend || c.way == merge {
			continue
		}
		s := r.saveOf(c)
		if s.format == database {
			continue
		}
		judged = append(judged, c)
		failed := r.fate.failed() || c.diskFull && s.cut
		c.doubt = max(c.doubt, s.judge(failed))
		jobGoesOn := r.fate.ended == 0
		if jobGoesOn && c.mayHold && s.recent && s.judge(true) != whole {
			c.err = errInDoubt
			goOn = false
		}
		r.keepsOld = r.keepsOld || c.doubt == putAside || s.cut && (failed || jobGoesOn)
	}
	putDependentsAside(judged)
	for _, c := range judged {
		if c.doubt == putAside {
			c.target = beside(c.target, publish.PartialName)
		}
	}
	return goOn
}

// putDependentsAside keeps the destination at the last save that was whole. Files under fixed names
// belong together. A marker from the same tick of the clock may have come after the doubtful file.
func putDependentsAside(all []*change) {
	brokeSave := false
	doubtedAt := map[instant]bool{}
	for _, c := range all {
		if c.doubt == putAside {
			brokeSave = brokeSave || c.replaces()
			doubtedAt[c.version.mtime] = true
		}
	}
	for _, c := range all {
		mayPointAtOne := !c.version.isDir() && c.version.size <= pointerSize && doubtedAt[c.version.ctime]
		if brokeSave && c.replaces() || mayPointAtOne {
			c.doubt = putAside
		}
	}
}

func (r *round) saveOf(c *change) save {
	s := save{
		size: c.version.size, oldSize: c.oldSize, replaces: c.replaces(), cut: c.cut,
		renamed: c.version.isLink() || r.shot.wasRenamed(c.path),
		recent:  cmp.Or(r.fate.ended, now()).sub(c.span.finished) < holdLimit,
	}
	if c.version.isRegular() {
		s.isCheckpoint = r.atomic.Match(filepath.Base(c.path))
		if s.isCheckpoint || s.replaces {
			s.format = formatOf(&c.source)
			r.letGo(c)
		}
	}
	if c.version.isDir() {
		s.size = 0
		for _, member := range c.inside {
			if member.version.isRegular() {
				s.size += member.version.size
			}
			s.cut = s.cut || member.cut && !s.renamed
		}
	}
	return s
}
