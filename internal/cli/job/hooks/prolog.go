package hooks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/process"
)

// prolog is one call's work on a job's root directory, which it has locked.
type prolog struct {
	root     string
	user     *origin.Identity // nil if unknown
	settings *config.Settings // nil if they cannot be trusted
}

// Prolog mounts the origins, the trees and the scratch for a job's user. An origin that it cannot mount
// gets a link to itself. With nil settings, every one does.
func Prolog(ctx context.Context, job Job, origins []config.Origin, stageIn []string, settings *config.Settings) (warnings []string) {
	root, err := job.root()
	if err == nil && os.Geteuid() != 0 {
		err = errors.New("prolog is for root. In a job, use `stagefs run`")
	}
	if err != nil {
		return []string{err.Error()}
	}
	warnings = sweep(ctx, job) // First, because this job may need the scratch space that it frees.
	process.ActForJob(job.ID)
	p := prolog{root: root, settings: settings}
	p.user, err = job.identity(ctx)
	if err != nil {
		warnings = append(warnings, err.Error())
	}
	lock, made, err := p.begin(ctx)
	if err != nil {
		return append(warnings, fmt.Sprintf("cannot prepare %s: %v", root, err))
	}
	defer lock.Close()

	made.SlurmNode = job.SlurmNode
	_ = os.Remove(root + idleName)
	origins, more := usable(origins, made.Origins)
	trees := p.planTrees(ctx, stageIn, origins, made)
	hasScratch := settings != nil && settings.Scratch != nil
	if hasScratch {
		made.record(settings.ScratchMount(root + layout.ScratchName))
	}
	if hasScratch && !made.Scratch { // The job hears this if the hook's time runs out.
		made.NoScratch = noScratch + "the prolog did not finish"
		_ = made.write(root)
	}
	// One hung origin must not use up the time of the scratch and the trees.
	var local sync.WaitGroup
	var scratchWarnings []string
	local.Go(func() {
		if hasScratch {
			scratchWarnings = p.provideScratch(ctx, &made)
		}
		trees.copy()
	})
	warnings = slices.Concat(warnings, more, p.provideOrigins(ctx, append(origins, trees.takeStatic()...), &made))
	local.Wait()
	trees.await()
	warnings = append(warnings, p.provideOrigins(ctx, trees.takeStatic(), &made)...)
	trees.bind(&made)
	warnings = slices.Concat(warnings, scratchWarnings, trees.warnings, trees.lost)
	if err := layout.MakeWrappers(root, layout.ContainerRuntimes); err != nil {
		warnings = append(warnings, fmt.Sprint("a container that is started above an origin will read it uncached: ", err))
	}
	if err := made.write(root); err != nil {
		warnings = append(warnings, fmt.Sprint("cannot record the job's mounts: ", err))
	}
	return append(warnings, trees.close()...)
}

// begin locks the root directory, and returns what earlier calls have made in it.
func (p prolog) begin(ctx context.Context) (*os.File, manifest, error) {
	for {
		lock, err := lockRoot(ctx, p.root)
		if err != nil {
			return nil, manifest{}, err
		}
		made, _ := readManifest(p.root)
		switch {
		case made.UID != nil && p.user == nil:
			return lock, made, nil // It stays closed to others.
		case made.UID != nil && *made.UID != p.user.UID: // Another user's job had this id, and missed its epilog.
			err = takeDown(ctx, p.root)
			_ = lock.Close()
			_, statErr := os.Lstat(p.root)
			stillThere := statErr == nil
			if err != nil && stillThere {
				return nil, manifest{}, err
			}
			continue
		case p.user != nil:
			made.UID = &p.user.UID
		}
		if err := admit(lock, p.user); err != nil {
			return nil, manifest{}, errors.Join(err, lock.Close())
		}
		_ = made.write(p.root) // Says whose the mounts are, should we be killed halfway.
		return lock, made, nil
	}
}

// usable cleans the origins' paths without looking at them: under root squash only the job's
// user can. It leaves out those that an earlier call's origins already lead to.
func usable(origins []config.Origin, earlier []control.Path) (kept []config.Origin, warnings []string) {
	for _, origin := range origins {
		full, err := mounts.Abs(origin.Path)
		path := filepath.Clean(full)
		insideEarlier := slices.ContainsFunc(earlier, func(old control.Path) bool {
			return string(old) != path && mounts.Within(path, string(old))
		})
		switch {
		case err != nil:
			warnings = append(warnings, fmt.Sprint("bad origin: ", err))
		case isReserved(path):
			warnings = append(warnings, fmt.Sprintf("%q cannot be an origin", path))
		case !insideEarlier:
			kept = append(kept, config.Origin{Path: path, ReadOnly: origin.ReadOnly, Static: origin.Static})
		}
	}
	kept, more := layout.Flatten(kept)
	return kept, append(warnings, more...)
}

// isReserved tells whether a mount of path under a root directory would clash with stagefs's own files.
func isReserved(path string) bool {
	own := []string{layout.ScratchName, manifestName, layout.WrappersName, layout.DraftName}
	return path == "/" || mounts.Within(path, jobsDir) || slices.ContainsFunc(own, func(name string) bool { return strings.HasPrefix(path, name) })
}

// record notes the settings of a mount that the prolog is about to make. A mount that an
// earlier call made keeps its own.
func (m *manifest) record(spec control.MountSpec) {
	if !isMounted(string(spec.Point)) {
		m.Mounts = slices.DeleteFunc(m.Mounts, func(old control.MountSpec) bool { return old.Point == spec.Point })
		m.Mounts = append(m.Mounts, spec)
	}
}

// provideOrigins works on all at once, so that a hung one does not use up the others' time.
func (p prolog) provideOrigins(ctx context.Context, origins []config.Origin, made *manifest) []string {
	origins, warnings := usable(origins, made.Origins)
	reports := make([][]string, len(origins))
	var all sync.WaitGroup
	for i, origin := range origins {
		if p.settings != nil {
			made.record(p.settings.Mount(origin, p.root+origin.Path))
		}
		made.Origins = slices.DeleteFunc(made.Origins, func(old control.Path) bool { return mounts.Within(string(old), origin.Path) })
		made.Origins = append(made.Origins, control.Path(origin.Path))
		all.Go(func() { reports[i] = p.provideOrigin(ctx, origin) })
	}
	all.Wait()
	return append(warnings, slices.Concat(reports...)...)
}

func (p prolog) provideOrigin(ctx context.Context, origin config.Origin) []string {
	if point := p.root + origin.Path; !isMounted(point) {
		if isLink(point) {
			return nil // An earlier call fell back on this link, and the job may be using it.
		}
		_ = layout.Clear(ctx, point) // An earlier call's origins may lie inside this one.
	}
	warnings, err := p.mount(ctx, origin.Path, func(point string) control.MountSpec { return p.settings.Mount(origin, point) })
	if err == nil {
		return warnings
	}
	if failed := layout.Link(p.root, origin.Path, origin.Path); failed != nil {
		return []string{fmt.Sprintf("%q is neither cached nor linked: %v", origin.Path, errors.Join(err, failed))}
	}
	return []string{fmt.Sprintf("%q is read uncached: %v", origin.Path, err)}
}

const noScratch = "the job gets no scratch, and keeps its usual TMPDIR: "

// provideScratch changes only the scratch's fields of the manifest.
func (p prolog) provideScratch(ctx context.Context, made *manifest) []string {
	warnings, err := p.mountScratch(ctx)
	made.Scratch, made.NoScratch = err == nil, ""
	if err != nil {
		_ = layout.Prune(p.root + layout.ScratchName)
		made.NoScratch = fmt.Sprint(noScratch, err)
		return []string{made.NoScratch}
	}
	return warnings
}

// mount leaves a live mount at path under the root directory, or none at all.
func (p prolog) mount(ctx context.Context, path string, describe func(point string) control.MountSpec) ([]string, error) {
	point := p.root + path
	mounted := isMounted(point)
	switch {
	case mounted && (p.user == nil || p.settings == nil):
		return nil, nil
	case p.user == nil:
		return nil, errors.New("the job's user is unknown")
	case p.settings == nil:
		return nil, errors.New("the settings are wrong")
	case !mounted:
		if _, err := layout.MakePoint(p.root, path); err != nil {
			return nil, err
		}
	}
	spec := describe(point)
	spec.User, spec.AllowOther = p.user, true
	spec.Job = filepath.Base(p.root)
	// The keeper replaces an earlier mount that is dead, and refuses to replace a live one.
	warnings, err := keeper.Detach(ctx, keeper.Options{Cache: p.settings.Cache(), Mount: spec})
	if err != nil && isMounted(point) {
		if mounted {
			return nil, nil
		}
		_ = mounts.Unmount(point, true)
	}
	return warnings, err
}
