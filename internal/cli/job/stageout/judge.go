package stageout

import (
	"cmp"
	"path/filepath"
	"slices"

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
	r.putDependentsAside(judged)
	for _, c := range judged {
		if c.doubt == putAside {
			c.target = beside(c.target, publish.PartialName)
		}
	}
	return goOn
}

// putDependentsAside keeps the destination at the last save that was whole.
func (r *round) putDependentsAside(all []*change) {
	doubtedAt := map[instant]bool{}
	for _, c := range all {
		if c.doubt != putAside {
			continue
		}
		doubtedAt[c.version.mtime] = true
		if c.top().way == swap { // A directory that lacks a file must not replace one that has it.
			c.top().doubt = putAside
		}
	}
	brokeSave := slices.ContainsFunc(all, func(c *change) bool { return c.doubt == putAside && c.replaces() })
	for _, c := range all {
		isSmall := !c.version.isDir() && c.version.size <= smallFile
		// A marker from the same tick of the clock may have come after the doubtful file.
		mayPointAtIt := isSmall && doubtedAt[c.version.ctime]
		// Files under fixed names belong together, but one that was renamed into place stands alone.
		isOfSameSave := brokeSave && c.replaces() && (isSmall || !r.shot.wasRenamed(c.path))
		if mayPointAtIt || isOfSameSave {
			c.doubt = putAside
		}
	}
	for _, c := range all {
		if c.unit != nil && c.unit.doubt == putAside {
			c.doubt = whole
		}
	}
}

// wasRenamed reports whether the job has renamed a file into place, or a new directory that holds it.
func (r *round) wasRenamed(c *change) bool {
	for path := c.path; ; path = filepath.Dir(path) {
		if r.shot.wasRenamed(path) && r.shot.entries[path].ctime >= c.version.mtime {
			return true
		}
		if path == c.top().path {
			return false
		}
	}
}

func (r *round) saveOf(c *change) save {
	s := save{
		size: c.version.size, oldSize: c.oldSize, replaces: c.replaces(), cut: c.cut && !r.wasRenamed(c),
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
			s.cut = s.cut || member.cut && !r.wasRenamed(member)
		}
	}
	return s
}
