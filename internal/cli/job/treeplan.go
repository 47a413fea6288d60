package job

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job/environ"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/trees"
	"stagefs/internal/service/mounts"
)

func (p *plan) stager() trees.Stager { return trees.Stager{Settings: p.Settings} }

// planTrees checks the values of --stage-in. It comes after the origins and the destination.
func (p *plan) planTrees(table mounts.Table) error {
	var problems []error
	p.trees, problems = p.stager().Find(table)
	if err := cmp.Or(problems...); err != nil {
		return err
	}
	for _, t := range p.trees {
		if err := p.checkCacheDir(t.At); err != nil {
			return t.Refuse(err)
		}
		if p.hidesDestination(t) {
			return t.Refuse(fmt.Errorf("%q would be read-only, and --stage-out writes to %q. Put the results in another directory",
				t.At, p.outputs.Destination.Path))
		}
	}
	p.borrowTrees()
	for _, t := range p.trees {
		p.names[t.At], p.names[t.Name] = t.At, t.At
		// A tree takes the place of an origin with its path, and of the mounts that --auto found in it.
		p.wanted = slices.DeleteFunc(p.wanted, func(origin config.Origin) bool {
			return origin.Path == t.At || t.Holds(origin.Path) && slices.Contains(p.automatic, origin.Path)
		})
	}
	all := slices.Clone(p.trees)
	p.trees = slices.DeleteFunc(p.trees, func(t trees.Tree) bool { return t.Lent == t.At || p.isInCopy(t, all) })
	if len(p.trees) > 0 && p.stager().NoExec(table) {
		p.avoidNoExec()
	}
	return nil
}

// hidesDestination is false for a directory that only holds the destination, which is kept writable in it.
func (p *plan) hidesDestination(t trees.Tree) bool {
	dir := p.outputs.Destination.Path
	return dir == t.At || dir != "" && t.IsArchive() && t.Holds(dir)
}

// borrowTrees takes the trees of an outer run or of the prolog instead of making them again. Their
// archives are taken unasked too, because those files are nowhere else.
func (p *plan) borrowTrees() {
	for _, given := range slices.Concat(environ.Environ(os.Environ()).Trees(), p.lender.Trees) {
		offer := trees.Tree{Source: string(given.Source), At: string(given.At), Name: string(given.Name), Lent: string(given.Point)}
		for i, t := range p.trees {
			isPart := !t.IsArchive() && offer.Holds(t.At) && (!offer.IsArchive() || offer.Lent == offer.At)
			if t.Lent == "" && (isPart || t.Source == offer.Source && t.At == offer.At) {
				p.trees[i].Lent = offer.Lent + strings.TrimPrefix(t.At, offer.At)
			}
		}
		isTaken := slices.ContainsFunc(p.trees, func(t trees.Tree) bool { return t.At == offer.At })
		if !isTaken && !p.hidesDestination(offer) && (offer.IsArchive() || p.lender.Implied) {
			p.takeUnasked(offer)
		}
	}
	trees.Sort(p.trees)
}

// takeUnasked leaves out a tree that would stop the job for want of its directory.
func (p *plan) takeUnasked(t trees.Tree) {
	existing := t.At
	for unix.Access(existing, unix.F_OK) != nil && existing != "/" {
		existing = filepath.Dir(existing)
	}
	t.Missing = existing != t.At
	if t.Missing && !p.Settings.NoNamespace && unix.Access(existing, unix.W_OK) != nil {
		p.warn(fmt.Sprintf("the files of %q are only at %q, because %q cannot be made", t.Source, t.Lent, t.At))
		return
	}
	p.trees = append(p.trees, t)
}

// isInCopy tells whether the job finds a directory's files in the copy of one around it anyway.
func (p *plan) isInCopy(t trees.Tree, all []trees.Tree) bool {
	outer, found := enclosingTree(t, all)
	if !found || t.IsArchive() || outer.IsArchive() {
		return false
	}
	return !slices.ContainsFunc(p.keptIn(outer), func(kept string) bool { return mounts.Within(t.At, kept) })
}

func enclosingTree(t trees.Tree, sorted []trees.Tree) (outer trees.Tree, found bool) {
	for _, other := range slices.Backward(sorted) {
		if other.At != t.At && other.Holds(t.At) {
			return other, true
		}
	}
	return outer, false
}

// keptIn lists the outermost origins and the destination that lie in a tree. It must not hide them.
func (p *plan) keptIn(t trees.Tree) (paths []string) {
	inside := []config.Origin{{Path: p.outputs.Destination.Path}}
	for _, origin := range slices.Concat(p.wanted, p.files) {
		inside = append(inside, config.Origin{Path: origin.Path})
	}
	inside = slices.DeleteFunc(inside, func(origin config.Origin) bool { return !t.Holds(origin.Path) })
	for _, origin := range layout.Stack(inside) {
		paths = append(paths, origin.Path)
	}
	return paths
}

func (p *plan) avoidNoExec() {
	for _, t := range slices.Clone(p.trees) {
		switch {
		case t.Lent != "":
		case t.IsArchive():
			p.warn(fmt.Sprintf("no program or library in %q can be run: %v", t.Source, trees.ErrNoExec))
		default:
			_ = p.giveUpTree(t, trees.ErrNoExec)
		}
	}
}

// giveUpTree plans a :static mount for a directory. Nothing else can show an archive's files, so that is an error.
func (p *plan) giveUpTree(t trees.Tree, cause error) error {
	if t.IsArchive() {
		return t.Refuse(cause)
	}
	p.warnOnce(trees.NotStaged(t, cause))
	p.trees = slices.DeleteFunc(slices.Clone(p.trees), func(other trees.Tree) bool { return other.At == t.At })
	p.wanted = append(p.wanted, config.Origin{Path: t.At, ReadOnly: true, Static: true})
	return nil
}

// flattenTrees gives up the trees that cannot be nested under $STAGEFS_ROOT. No mount is made inside
// a tree there, and only root can put a tree inside something else.
func (p *plan) flattenTrees() error {
	for _, archives := range []bool{false, true} { // A directory that is given up becomes an origin.
		for _, t := range p.trees {
			other := p.nestedWith(t)
			if t.IsArchive() != archives || other == "" || t.Lent != "" {
				continue
			}
			cause := fmt.Errorf("with no namespace, %q and %q cannot lie one inside the other. Name directories that are apart", t.At, other)
			if err := p.giveUpTree(t, cause); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *plan) nestedWith(t trees.Tree) (other string) {
	canBind := os.Geteuid() == 0
	for _, origin := range p.wanted {
		if t.Holds(origin.Path) || !canBind && mounts.Within(t.At, origin.Path) {
			return origin.Path
		}
	}
	if outer, found := enclosingTree(t, p.trees); found && !canBind {
		return outer.At
	}
	return ""
}

// checkUsualPaths is for a job that has not asked to do without a namespace. If it read an archive's
// directory by its usual path and found that empty, it could succeed with no data.
func (p *plan) checkUsualPaths(obstacle error) error {
	knowsRoot := slices.ContainsFunc(commandWords(p.Command), func(word string) bool {
		return strings.Contains(word, layout.RootVariable) || slices.Contains(layout.ContainerRuntimes, filepath.Base(word))
	})
	for _, t := range p.trees {
		if !knowsRoot && t.IsArchive() && t.Lent == "" && isEmptyDirectory(t.At) {
			return t.Refuse(fmt.Errorf("the job would find %q empty, because nothing can be mounted in place (%s). "+
				"Read \"$STAGEFS_ROOT\"%s instead, and add --no-namespace", t.At, obstacle, layout.Quote(t.At)))
		}
	}
	return nil
}

func isEmptyDirectory(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(1)
	return len(names) == 0
}
