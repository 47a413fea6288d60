package gain

import (
	"path/filepath"
	"slices"
	"time"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

const (
	// A tree is worth naming from leastRequests that took leastWait, and one part in jobShare of the job's time.
	leastRequests = 100
	leastWait     = 250 * time.Millisecond
	jobShare      = 50
	// A directory stands for its parent if it has all but one part in restShare of the parent's requests.
	restShare = 10
)

// Survey picks the trees of a writable origin that a job only read, or only wrote.
type Survey struct {
	Origin string
	Dirs   []control.DirUsage
	Lasted time.Duration // the job
	// Fixed are paths that must stay as they are. No tree that holds one is picked.
	Fixed []string
	// Broad says that the origin is a whole file system, which the user has not named. It is never picked itself.
	Broad bool
}

// OnlyRead lists the narrowest trees that hold the job's input, and in which nothing changed.
func (s Survey) OnlyRead() []string { return s.onlyReadIn(s.Dirs[0]) }

func (s Survey) onlyReadIn(d control.DirUsage) (trees []string) {
	if !s.isWorthNaming(d.Uses) {
		return nil
	}
	children := s.children(d)
	hasNarrower := slices.ContainsFunc(children, func(c control.DirUsage) bool { return isNearlyAll(c.Uses, d.Uses) })
	if !d.Live && s.mayPick(d) && !hasNarrower {
		return []string{s.path(d)}
	}
	for _, child := range children {
		trees = append(trees, s.onlyReadIn(child)...)
	}
	return trees
}

// IsAllInput reports whether the whole origin would gain from :static.
func (s Survey) IsAllInput() bool {
	root := s.Dirs[0]
	return !root.Live && s.mayPick(root) && s.isWorthNaming(root.Uses)
}

// OnlyWritten is the narrowest directory that was there before the job and holds its results, if they gain from --stage-out.
func (s Survey) OnlyWritten() (dir string, found bool) {
	d := s.Dirs[0]
	for {
		children := s.children(d)
		at := slices.IndexFunc(children, func(c control.DirUsage) bool { return !c.Made && isNearlyAll(c.Changes, d.Changes) })
		if at < 0 {
			break
		}
		d = children[at]
	}
	holdsInput := d.Opens*restShare > d.Changes.Count
	return s.path(d), s.isWorthNaming(d.Changes) && s.mayPick(d) && !d.Unstageable && !holdsInput
}

func (s Survey) isWorthNaming(a control.Activity) bool {
	took := a.Took + time.Duration(a.Count)*requestCost
	return a.Count >= leastRequests && took >= max(leastWait, s.Lasted/jobShare)
}

func isNearlyAll(part, whole control.Activity) bool {
	return (whole.Count-part.Count)*restShare <= whole.Count
}

func (s Survey) mayPick(d control.DirUsage) bool {
	holdsFixed := slices.ContainsFunc(s.Fixed, func(fixed string) bool { return mounts.Within(fixed, s.path(d)) })
	return !holdsFixed && (d.Path != "." || !s.Broad)
}

func (s Survey) path(d control.DirUsage) string { return filepath.Join(s.Origin, string(d.Path)) }

func (s Survey) children(parent control.DirUsage) (children []control.DirUsage) {
	for _, d := range s.Dirs[1:] {
		if filepath.Dir(string(d.Path)) == string(parent.Path) {
			children = append(children, d)
		}
	}
	return children
}
