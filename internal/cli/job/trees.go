package job

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/gain"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/job/trees"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/service/stagein"
	"stagefs/internal/sys/copying"
)

// Trees are copied before the origins are mounted, because a directory that cannot be copied becomes
// an origin. They are shown last, over whatever lies around them.

// shownTree is what a [cachedOrigin] that is a tree has in place of a mount.
type shownTree struct {
	report.StagedIn
	Name string // see [trees.Tree]
	Link string // its directory in the cache, if the job reaches that through a symbolic link
}

func formOfTrees(isolation supervisor.Isolation) stagein.Form {
	switch {
	case isolation != supervisor.Shared:
		return stagein.InPlace
	case os.Geteuid() == 0: // Modes would not keep root from writing.
		return stagein.Elsewhere
	default:
		return stagein.Linked
	}
}

// startTreesEarly checks the trees while the supervisor starts, unless something has to come first.
// If the namespace is then refused, they are given up within milliseconds.
func (p *plan) startTreesEarly(s *stage) {
	lacksDirectory := slices.ContainsFunc(p.trees, func(t trees.Tree) bool { return t.Missing })
	mustWait := lacksDirectory || p.share != nil || p.Settings.Scratch != nil || formOfTrees(s.isolation) == stagein.Elsewhere
	if s.host == nil && !mustWait {
		p.startTrees(s)
	}
}

func (p *plan) startTrees(s *stage) {
	for i, t := range p.trees {
		if t.Lent != "" {
			continue
		}
		if s.batch == nil {
			s.batch = p.stager().NewBatch(p.staging.ctx, formOfTrees(s.isolation))
		}
		s.batch.Start(t, p.shareSource(s, t, fmt.Sprint("/.source-", i)))
	}
	if s.batch != nil && runtime.GOMAXPROCS(0) == 1 { // This process may have expected only to wait.
		runtime.SetDefaultGOMAXPROCS()
	}
}

// stageTrees makes the copies. It gives a mountRefusal, before anything is copied, if they could not be shown.
func (p *plan) stageTrees(s *stage) error {
	if len(p.trees) == 0 {
		return nil
	}
	if err := p.tryBind(s); err != nil {
		return err
	}
	for _, t := range p.trees {
		if p.needsDirectory(s, t) {
			if err := p.stager().MakeDirectory(t); err != nil {
				return t.Refuse(err)
			}
		}
	}
	p.startTrees(s)
	if s.batch == nil {
		return nil
	}
	p.staging.settle(s)
	if err := p.awaitTrees(s.batch); err != nil {
		return err
	}
	for _, t := range p.trees {
		if t.Lent != "" {
			continue
		}
		made := s.batch.Wait(t)
		if made.Err != nil {
			_ = p.giveUpTree(t, made.Err) // It is a directory.
			continue
		}
		p.warnOnce(made.Notes(t)...)
		s.holds = append(s.holds, made.Hold)
	}
	if s.isolation == supervisor.Shared {
		return p.flattenTrees()
	}
	return nil
}

func (p *plan) tryBind(s *stage) error {
	switch formOfTrees(s.isolation) {
	case stagein.InPlace:
		if err := s.supervisor.TryBind(); err != nil {
			return mountRefusal{err}
		}
	case stagein.Elsewhere:
		if err := p.needRoot(s); err != nil {
			return err
		}
		refusal := layout.TryBind(s.root.Path)
		for _, t := range p.trees {
			if refusal == nil || t.Lent != "" {
				continue
			}
			if err := p.giveUpTree(t, fmt.Errorf("only a bind keeps root from changing the copy: %w. Run the job as another user", refusal)); err != nil {
				return err
			}
		}
	}
	return nil
}

// needsDirectory tells whether a tree is bound on the origin's own directory, or on a copy or mount of that.
func (p *plan) needsDirectory(s *stage, t trees.Tree) bool {
	if outer, found := enclosingTree(t, p.trees); found && outer.IsArchive() {
		return false
	} else if found || s.isolation != supervisor.Shared {
		return true
	}
	return slices.ContainsFunc(p.wanted, func(origin config.Origin) bool { return mounts.Within(t.At, origin.Path) })
}

// shareSource mounts a tree's source for the job's other nodes, and returns this process's way to it
// through that mount. The mount stays for the job, since they may ask later than this node has read.
func (p *plan) shareSource(s *stage, t trees.Tree, name string) (through string) {
	if p.share == nil {
		return ""
	}
	directory, inside, share := t.Source, "", p.share
	if t.IsArchive() {
		directory, inside, share = filepath.Dir(t.Source), filepath.Base(t.Source), p.shareOfFile(t.Source)
	}
	point, err := p.mountUnderRoot(s, name, func(point string) error {
		spec := p.Settings.Mount(config.Origin{Path: directory, ReadOnly: true}, point)
		spec.Share = share
		return s.mount(spec)
	})
	if err != nil {
		p.warnOnce(fmt.Sprintf("this node reads %q for itself, because it cannot be shared: %v", t.Source, err))
		return ""
	}
	s.cached = s.cached[:len(s.cached)-1] // The job does not read through it.
	s.mounts[len(s.mounts)-1].spec.Origin = control.Path(t.Source)
	return filepath.Join(fmt.Sprint("/proc/", s.supervisor.PID(), "/root"), point, inside)
}

func (p *plan) awaitTrees(batch *trees.Batch) (err error) {
	if !p.isHost { // A host goes on for as long as a task waits.
		release := interceptSignals(p.staging.stop)
		defer func() { err = cmp.Or(release(), err) }()
	}
	meter := p.newTreeMeter()
	defer meter.End()
	defer p.staging.progress.Store(nil)
	return batch.WaitForAll(progressPause, func(progress copying.Progress) {
		meter.Show(progress)
		p.staging.progress.Store(&progress)
	})
}

func (p *plan) newTreeMeter() *report.Meter {
	if len(p.trees) == 1 {
		return p.newMeter("staging in", p.trees[0].Source)
	}
	return p.newMeter("staging in", report.Count(int64(len(p.trees)), "tree"))
}

// showTrees puts the copies where the job looks for them, the outer ones first.
func (p *plan) showTrees(s *stage) error {
	for _, t := range p.trees {
		shown := &shownTree{StagedIn: report.StagedIn{Source: t.Source, At: t.At, Lent: t.Lent != ""}, Name: t.Name}
		source := t.Lent
		if t.Lent == "" {
			made := s.batch.Wait(t)
			source = made.Dir
			shown.StagedIn = made.Describe(t)
			if !p.Settings.Quiet {
				shown.IsArchive = t.IsArchive()
				shown.RoundTrip = gain.RoundTrip(t.Source)
				shown.Uncompiled = gain.Uncompiled(made.Dir)
			}
		}
		point, err := p.showTree(s, t, source)
		if err != nil {
			return t.Refuse(err)
		}
		if s.isolation == supervisor.Shared {
			shown.At = "$" + layout.RootVariable + t.At
		}
		if t.Lent == "" && formOfTrees(s.isolation) == stagein.Linked {
			shown.Link = source
		}
		s.cached = append(s.cached, cachedOrigin{Origin: t.At, Point: point, Tree: shown})
	}
	return nil
}

func (p *plan) showTree(s *stage, t trees.Tree, source string) (point string, err error) {
	if s.isolation != supervisor.Shared {
		return t.At, s.supervisor.BindTree(source, t.At, p.keptIn(t))
	}
	if err := p.needRoot(s); err != nil {
		return "", err
	}
	point = s.root.Path + t.At
	switch {
	case t.Lent != "" && p.nestedWith(t) != "":
		if t.IsArchive() && !isSameFile(point, t.Lent) { // A borrowed mount around it would have it too.
			s.warnings = append(s.warnings, fmt.Sprintf("the files of %q are at %q, and not under this run's $STAGEFS_ROOT", t.Source, t.Lent))
		}
		return t.Lent, nil
	case os.Geteuid() == 0:
		return point, layout.BindTree(s.root.Path, t.At, source)
	default:
		return point, layout.Link(s.root.Path, t.At, source)
	}
}

func isSameFile(a, b string) bool {
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// hasTrees tells whether the stage is worth keeping even if it takes no FUSE mount.
func (p *plan) hasTrees() bool { return len(p.trees) > 0 }

// trees lists those that the job has been given.
func (all cachedOrigins) trees() (given []layout.Tree) {
	for _, c := range all {
		if c.Tree != nil {
			given = append(given, layout.Tree{
				Source: control.Path(c.Tree.Source), At: control.Path(c.Origin), Name: control.Path(c.Tree.Name), Point: control.Path(c.Point),
			})
		}
	}
	return given
}
