package stageout

import (
	"cmp"
	"math"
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
	unmarked := r.findUnmarked()
	var judged []*change
	for _, c := range r.changes {
		if c.err != nil || c.isLog || c.growing || c.way == amend || c.way == merge {
			continue
		}
		s := r.saveOf(c)
		if s.format == database {
			continue
		}
		s.unmarked = unmarked[filepath.Dir(c.path)]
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

// findUnmarked finds the directories in which the job has removed a marker, has then rewritten files, and
// has not yet written a new marker. Since removals come last, the old one would vouch for half a save.
func (r *round) findUnmarked() map[string]bool {
	lastRewrite, hasNewFile := map[string]instant{}, map[string]bool{}
	for path, c := range r.changes {
		dir := filepath.Dir(path)
		switch {
		case c.err != nil, c.isLog, c.version.isDir():
		case c.replaces() && c.version.size > smallFile:
			lastRewrite[dir] = max(lastRewrite[dir], c.version.ctime)
		case c.way == create && c.version.size <= smallFile:
			hasNewFile[dir] = true
		}
	}
	unmarked := map[string]bool{}
	for _, path := range r.gone {
		dir := filepath.Dir(path)
		removedBefore := lastRewrite[dir] != 0 && r.shot.entries[dir].mtime <= lastRewrite[dir]
		if removedBefore && !hasNewFile[dir] && !unmarked[dir] {
			there, _ := r.remote.stat(r.record.target(path))
			unmarked[dir] = there.IsRegular() && there.Size <= smallFile
		}
	}
	return unmarked
}

// putDependentsAside keeps the destination at the last save that was whole.
func (r *round) putDependentsAside(all []*change) {
	doubtedSince := instant(math.MaxInt64)
	for _, c := range all {
		if c.doubt != putAside {
			continue
		}
		if c.cut {
			doubtedSince = min(doubtedSince, max(c.version.mtime, c.openUntil))
		}
		// A directory that lacks a file must not replace one that has it. Nor must it take a name that it
		// may have got by a rename, which the times do not show if all has happened in one tick.
		if c.top().way == swap {
			c.top().doubt = putAside
		} else if dir := r.changes[filepath.Dir(c.path)]; c.unit != nil && c.version.mtime.sub(dir.version.birth) <= tick {
			dir.doubt = putAside
		}
	}
	brokeSave := slices.ContainsFunc(all, func(c *change) bool { return c.doubt == putAside && c.replaces() })
	for _, c := range all {
		isSmall := !c.version.isDir() && c.version.size <= smallFile
		isEmptyDirectory := c.version.isDir() && c.unit == nil && len(c.inside) == 0
		// If the doubtful file was whole after all, a marker may have followed it, or the next save's directory.
		mayFollowIt := (isSmall || isEmptyDirectory) && c.version.ctime >= doubtedSince
		// Files under fixed names belong together, but one that was renamed into place stands alone.
		isOfSameSave := brokeSave && c.replaces() && (isSmall || !r.shot.wasRenamed(c.path))
		if mayFollowIt || isOfSameSave {
			c.doubt = putAside
		}
	}
	for _, c := range all {
		if c.unit != nil && r.isInAsideDirectory(c) {
			c.doubt = whole
		}
	}
}

func (r *round) isInAsideDirectory(c *change) bool {
	for dir := c; dir != c.unit; {
		dir = r.changes[filepath.Dir(dir.path)]
		if dir.doubt == putAside {
			return true
		}
	}
	return false
}

// inRenamedDirectory reports whether the job has renamed a new directory since it wrote that file in it.
func (r *round) inRenamedDirectory(c *change) bool {
	for dir := c.path; dir != c.top().path; {
		dir = filepath.Dir(dir)
		if r.shot.wasRenamed(dir) && r.shot.entries[dir].ctime >= c.version.mtime {
			return true
		}
	}
	return false
}

func (r *round) saveOf(c *change) save {
	s := save{
		size: c.version.size, oldSize: c.oldSize, replaces: c.replaces(), cut: c.cut && !r.inRenamedDirectory(c),
		renamed: c.version.isLink() || r.shot.wasRenamed(c.path),
		recent:  cmp.Or(r.fate.ended, now()).sub(c.span.finished) < holdLimit,
	}
	if c.version.isRegular() {
		answersSignal := r.fate.signalled != 0 && c.version.mtime > r.fate.signalled.add(-tick/2) && !r.fate.gotNoWarning()
		s.justBeforeFailure = r.fate.failed() && !answersSignal && r.fate.ended.sub(c.version.mtime) < failureLag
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
			s.cut = s.cut || member.cut && !r.inRenamedDirectory(member)
		}
	}
	return s
}
