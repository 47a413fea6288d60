package job

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/gain"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/cli/job/step"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// outputs is the form that --stage-out takes. A job gets the best of three:
//
//  1. An overlay on the destination, whose upper layer is on the local disk.
//  2. That local directory alone, at a path of its own. It hides nothing, so the destination must be empty.
//  3. The destination as it is, with nothing staged.
//
// Each reason is a clause for the summary. Once set it holds for every later try at a stage.
type outputs struct {
	Destination stageout.Destination // its Path is empty without --stage-out
	NoOverlay   string               // why not the first form
	Unstaged    string               // why not the second either
	Local       string               // the local directory, once a stage has made one
	RoundTrip   time.Duration        // to the destination's server, for the verdict
}

func (o outputs) staged() bool { return o.Destination.Path != "" && o.Unstaged == "" }

func (o outputs) overlaid() bool { return o.staged() && o.NoOverlay == "" }

// seen is $STAGEFS_OUT.
func (o outputs) seen() string {
	if o.staged() && !o.overlaid() {
		return o.Local
	}
	return o.Destination.Path
}

// holds tells whether a path is the destination, or in it.
func (o outputs) holds(path string) bool {
	return o.Destination.Path != "" && mounts.Within(path, o.Destination.Path)
}

func (o *outputs) forgoOverlay(why string) { o.NoOverlay = cmp.Or(o.NoOverlay, why) }

func (o *outputs) forgoStaging(why string) { o.Unstaged = cmp.Or(o.Unstaged, why) }

// findDestination resolves the --stage-out directory, which need not exist yet.
func (p *plan) findDestination(table mounts.Table) error {
	if p.StageOut == "" {
		return nil
	}
	nodes := step.FindNodes(os.Getenv)
	typed := expandNode(p.StageOut, strconv.Itoa(nodes.Number))
	isPerNode := typed != expandNode(p.StageOut, "")
	if isPerNode && nodes.Number == step.NoNumber {
		return fmt.Errorf("cannot stage out to %q: the launcher does not tell this node's number. "+
			"Place the ranks node by node, or set STAGEFS_SHARE_RANK to that number and STAGEFS_SHARE_SIZE to the number of nodes", p.StageOut)
	}
	dir, err := table.Resolve(typed)
	if err != nil {
		return p.refuseDestination(err)
	}
	if cache, _ := table.Resolve(p.Settings.CacheDir); cache != "" && mounts.Within(dir, cache) {
		return p.refuseDestination(errors.New("it is inside the cache directory"))
	}
	p.outputs.Destination.Path = dir
	absolute, _ := mounts.Abs(typed)
	for _, name := range []string{filepath.Clean(absolute), shellPath(typed)} {
		if again, _ := table.Resolve(name); again == dir {
			p.destinationNames = append(p.destinationNames, name)
		}
	}
	switch holder := table.Holder(dir); {
	case nodes.Several && !isPerNode:
		p.outputs.forgoStaging("the job has several nodes, which must see each other's files. With %n in the path, each node stages a directory of its own")
	case holder.IsOverlay():
		p.outputs.forgoStaging("an outer `stagefs run` stages that directory out")
	case holder.IsStagefs():
		p.outputs.forgoOverlay("the directory is on a stagefs mount")
	}
	return nil
}

// expandNode puts number in the place of %n. %%n stands for those two characters.
func expandNode(path, number string) string {
	return strings.NewReplacer("%%n", "%n", "%n", number).Replace(path)
}

// prepareDestination makes the directory, so that a job does not learn of a bad one at its end.
func (p *plan) prepareDestination() error {
	dir := p.outputs.Destination.Path
	if dir == "" {
		return nil
	}
	limit := min(destinationLimit, cmp.Or(p.Settings.Timeout, destinationLimit))
	destination, err := errand.Run(limit, nil, func() (stageout.Destination, error) { return stageout.Prepare(dir) })
	if err != nil {
		return p.refuseDestination(err)
	}
	p.outputs.Destination = destination
	if !p.Settings.Quiet {
		p.outputs.RoundTrip = gain.RoundTrip(dir)
	}
	if destination.CannotRename {
		p.outputs.forgoStaging("its file system cannot rename files")
	}
	return nil
}

func (p *plan) refuseDestination(err error) error {
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		err = failed.Err
	}
	return fmt.Errorf("cannot stage out to %q: %w. Give --stage-out a directory that you can write to", p.StageOut, err)
}

// addOutputs settles the form of --stage-out. It fails only if the stage's namespace takes no mount at all.
func (p *plan) addOutputs(s *stage) error {
	o := &p.outputs
	if o.overlaid() {
		err := p.addMirror(s)
		if isMountRefusal(err) && len(s.mounts)+len(s.cached) == 0 && !p.hasTrees() {
			return err
		}
		if err != nil {
			o.forgoOverlay(err.Error())
		}
	}
	if !o.staged() || o.overlaid() {
		return nil
	}
	if !o.Destination.Empty {
		o.forgoStaging(fmt.Sprintf("it has files already, and there is no overlay to show them (%s)", o.NoOverlay))
	} else if err := p.addMirror(s); err != nil {
		o.forgoStaging(fmt.Sprint("they cannot be kept on this node: ", err))
	}
	return nil
}

// addMirror gives the stage the local directory and its copier, and the overlay if the plan has one.
// After an error it leaves none of their mounts.
func (p *plan) addMirror(s *stage) (err error) {
	earlier := len(s.mounts)
	defer func() {
		if err != nil {
			s.closeMirror()
			s.dropMountsAfter(earlier)
		}
	}()
	o := &p.outputs
	_, err = p.mountUnderRoot(s, layout.OutputsName, func(point string) error { return s.mount(p.Settings.OutputsMount(point)) })
	if err != nil {
		return err
	}
	local, err := s.mounts[earlier].keeper.MakeOutputs(o.Destination.Path)
	if err != nil {
		return err
	}
	o.Local = local.Files
	s.mirror, err = stageout.Open(stageout.Config{Destination: o.Destination, Local: local, Seen: o.seen(), Atomic: control.Strings(p.Settings.Atomic)})
	if err != nil {
		local.Close()
		return err
	}
	runtime.SetDefaultGOMAXPROCS() // This process may have expected only to wait.
	if !o.overlaid() {
		return nil
	}
	return p.addOverlay(s, local)
}

func (p *plan) addOverlay(s *stage, local *cachedir.Outputs) error {
	dir := p.outputs.Destination.Path
	lower, err := p.mountUnderRoot(s, layout.LowerName, func(point string) error {
		return s.mount(p.Settings.LowerMount(dir, point, local.Mask))
	})
	if err != nil {
		return err
	}
	return s.supervisor.Overlay(dir, mounts.Layers{Lower: lower, Upper: local.Files, Work: local.Work})
}

func (s *stage) closeMirror() {
	if s.mirror != nil {
		s.mirror.Close()
		s.mirror = nil
	}
}

// originsAround lists the mounts to make in place before the destination gets its form.
func (p *plan) originsAround() []config.Origin {
	return slices.DeleteFunc(layout.Stack(p.wanted), func(origin config.Origin) bool { return p.outputs.holds(origin.Path) })
}

// originsWithin lists those that come afterwards. An overlay caches the destination itself. Without
// one, a destination in a read-only origin needs a writable mount.
func (p *plan) originsWithin() []config.Origin {
	dir := p.outputs.Destination.Path
	isOutside := func(origin config.Origin) bool { return !p.outputs.holds(origin.Path) }
	origins := slices.Clone(p.wanted)
	if p.outputs.overlaid() {
		return layout.Stack(slices.DeleteFunc(origins, func(origin config.Origin) bool { return isOutside(origin) || origin.Path == dir }))
	}
	if p.destinationIsReadOnly() {
		origins = append(origins, config.Origin{Path: dir})
	}
	return slices.DeleteFunc(layout.Stack(origins), isOutside)
}

func (p *plan) destinationIsReadOnly() bool {
	dir := p.outputs.Destination.Path
	for _, origin := range slices.Backward(layout.Stack(p.wanted)) {
		if dir != "" && mounts.Within(dir, origin.Path) {
			return origin.ReadOnly
		}
	}
	return false
}

// outputPaths are those by which the job may write its results.
func (p *plan) outputPaths() []string {
	if p.StageOut == "" {
		return nil
	}
	paths := append([]string{p.outputs.Destination.Path, p.outputs.seen()}, p.destinationNames...)
	slices.Sort(paths)
	return slices.Compact(paths)
}
