package hooks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/trees"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
	"stagefs/internal/service/stagein"
	"stagefs/internal/sys/copying"
)

var errLate = errors.New("the copy did not finish within the prolog's --time-limit")

// treeWork is a prolog's work on the trees of --stage-in. Each is bound at its path as it was typed.
type treeWork struct {
	prolog
	stager trees.Stager
	batch  *trees.Batch
	cancel context.CancelFunc

	wanted   []trees.Tree
	static   []config.Origin // the directories that are not to be staged
	lost     []string        // why an archive's files are missing
	warnings []string
}

// planTrees settles what is to be copied. That will end early enough for a directory to get a mount instead.
func (p prolog) planTrees(ctx context.Context, values []string, origins []config.Origin, earlier manifest) *treeWork {
	w := &treeWork{prolog: p}
	deadline, _ := ctx.Deadline()
	spare := min(time.Until(deadline)/3, mountLimit)
	ctx, w.cancel = context.WithDeadlineCause(ctx, deadline.Add(-spare), errLate)
	w.find(values, spare)
	w.batch = w.stager.NewBatch(ctx, stagein.Elsewhere)
	for _, t := range w.wanted {
		if slices.ContainsFunc(earlier.Trees, func(old layout.Tree) bool { return string(old.Name) == t.Name }) && isBound(p.root+t.Name) {
			w.drop(t)
		}
	}
	for _, archives := range []bool{false, true} { // A directory that is given up becomes an origin.
		for _, t := range w.wanted {
			if t.IsArchive() != archives {
				continue
			}
			if err := w.prepare(t, slices.Concat(origins, w.static), earlier); err != nil {
				w.giveUp(t, err)
			}
		}
	}
	return w
}

// copy comes after the scratch, which cannot do without its room.
func (w *treeWork) copy() {
	for _, t := range w.wanted {
		w.batch.Start(t, "")
	}
	_ = w.batch.WaitForAll(time.Second, func(copying.Progress) {}) // await looks at each.
}

func (w *treeWork) find(values []string, limit time.Duration) {
	problems := slices.Repeat([]error{errors.New("no tree is staged in without the job's user and the right settings")}, len(values))
	table, _ := mounts.Read()
	if w.user != nil && w.settings != nil {
		w.stager = trees.Stager{Settings: *w.settings, User: w.user, Limit: limit}
		w.wanted, problems = w.stager.Find(table)
	}
	for i, problem := range problems {
		switch {
		case problem == nil:
		case strings.Contains(values[i], "="):
			w.lost = append(w.lost, problem.Error())
		default: // Its path must lead to the origin, which may be back soon.
			w.warnings = append(w.warnings, problem.Error())
			w.static = append(w.static, config.Origin{Path: values[i], ReadOnly: true, Static: true})
		}
	}
	slices.SortFunc(w.wanted, func(a, b trees.Tree) int { return strings.Compare(a.Name, b.Name) })
}

// prepare says why a tree cannot be bound, before anything is copied.
func (w *treeWork) prepare(t trees.Tree, origins []config.Origin, earlier manifest) error {
	mounted := slices.Clone(earlier.Origins)
	for _, origin := range origins {
		mounted = append(mounted, control.Path(origin.Path))
	}
	needsDirectory := slices.ContainsFunc(w.wanted, func(other trees.Tree) bool { return !other.IsArchive() && other.Holds(t.At) })
	for _, path := range mounted {
		if mounts.Within(string(path), t.Name) {
			return fmt.Errorf("it would hide the origin %q. Name directories that are apart", path)
		}
		needsDirectory = needsDirectory || mounts.Within(t.Name, string(path))
	}
	if isReserved(t.Name) {
		return fmt.Errorf("%q cannot be used. Choose another directory", t.Name)
	}
	if table, _ := mounts.Read(); !t.IsArchive() && w.stager.NoExec(table) {
		return trees.ErrNoExec
	}
	if err := layout.TryBind(w.root); err != nil || !needsDirectory {
		return err
	}
	return w.stager.MakeDirectory(t)
}

func (w *treeWork) drop(t trees.Tree) {
	w.wanted = slices.DeleteFunc(slices.Clone(w.wanted), func(other trees.Tree) bool { return other == t })
}

func (w *treeWork) giveUp(t trees.Tree, cause error) {
	w.drop(t)
	if t.IsArchive() {
		w.lost = append(w.lost, report.PrintableMessage(t.Refuse(cause).Error()))
		return
	}
	w.warnings = append(w.warnings, trees.NotStaged(t, cause))
	w.static = append(w.static, config.Origin{Path: t.Name, ReadOnly: true, Static: true})
}

// takeStatic returns the directories that have been given up since the last call.
func (w *treeWork) takeStatic() []config.Origin {
	static := w.static
	w.static = nil
	return static
}

// await gives up the trees that were not copied.
func (w *treeWork) await() {
	for _, t := range w.wanted {
		made := w.batch.Wait(t)
		err := made.Err
		if err == nil {
			w.warnings = append(w.warnings, made.Notes(t)...)
			err = made.HoldWhileExists(w.root)
		}
		if err != nil {
			w.giveUp(t, err)
		}
	}
}

// bind comes after the origins' mounts, which would hide a tree.
func (w *treeWork) bind(made *manifest) {
	for _, t := range w.wanted {
		if err := layout.BindTree(w.root, t.Name, w.batch.Wait(t).Dir); err != nil {
			w.giveUp(t, err)
			continue
		}
		bound := layout.Tree{Source: control.Path(t.Source), At: control.Path(t.At), Name: control.Path(t.Name), Point: control.Path(w.root + t.Name)}
		made.Trees = slices.DeleteFunc(made.Trees, func(old layout.Tree) bool { return old.Name == bound.Name })
		made.Trees = append(made.Trees, bound)
	}
	made.Lost = w.lost
}

// close comes after the manifest is written, because it waits for the disk.
func (w *treeWork) close() (warnings []string) {
	defer keeper.HandOver()
	defer w.cancel()
	if err := w.batch.Close(); err != nil {
		return []string{err.Error()}
	}
	return nil
}
