package job

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/advice"
	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/cli/job/step"
	"stagefs/internal/cli/job/trees"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// plan is a request that has been checked.
type plan struct {
	Request
	names  map[string]string // every path the job may use for an origin, to its resolved path
	wanted []config.Origin   // resolved, and to be cached
	files  []config.Origin   // likewise, those that are single files
	trees  []trees.Tree      // the outer ones first

	staging      *staging
	automatic    []string           // the paths in wanted that --auto found
	environments []string           // the prefixes that the command runs from, if --auto is to trust them
	share        *control.ShareSpec // nil unless the read-only origins are shared between nodes

	outputs          outputs
	destinationNames []string        // as it was typed, with its symbolic links
	left             []stageout.Left // by earlier jobs, and of no use to this one

	writesTrace bool

	step          *step.Step // nil unless this task is to share its mounts with others
	isHost        bool
	apart         error    // why it could not
	userNamespace *os.File // in a host, the one that the step has already, or nil

	lender lender
	setuid string // the setuid container runtime that a plain user's command starts, if any
	// These two search PATH, which may be slow, so they are called only where the answer matters.
	launchers      func() []string
	possibleSetuid func() string
	warned         []string // by the stages that have been tried
}

func newPlan(request Request) *plan {
	p := &plan{Request: request, names: map[string]string{}, staging: newStaging()}
	p.possibleSetuid = sync.OnceValue(p.findPossibleSetuid)
	p.launchers = sync.OnceValue(p.findLaunchers)
	return p
}

func makePlan(request Request) (*plan, error) {
	if err := refuseLaunchers(request); err != nil {
		return nil, err
	}
	p := newPlan(request)
	p.step = step.Identify(os.Getenv)
	p.writesTrace = isFirstTask()
	if os.Geteuid() != 0 {
		p.setuid = setuidRuntime(p.Command, p.searchPath())
	}
	if p.Settings.Scratch != nil || p.Settings.NoNamespace || p.StageOut != "" {
		go p.launchers() // It searches while the mounts are made.
	}
	table, err := mounts.Read()
	if err != nil {
		return nil, err
	}
	p.findPrologMounts(table)
	hasInput := len(p.Origins)+len(p.Settings.StageIn)+len(p.lender.Mounts)+len(p.lender.Trees) > 0 || p.Auto
	if !hasInput && p.Settings.Scratch == nil && p.StageOut == "" {
		p.warn("nothing is cached: name an origin before --, or ask for --scratch")
	}
	for _, argument := range request.Origins {
		if err := p.addOrigin(config.ParseOrigin(argument), table); err != nil {
			return nil, err
		}
	}
	for _, origin := range p.wanted {
		if err := p.checkCacheDir(origin.Path); err != nil {
			return nil, err
		}
	}
	if p.Auto {
		p.addNetworkMounts(table)
		p.findEnvironments()
	}
	p.Settings.ReadOnly = false // Each origin has it by now, and it is not meant for the destination.
	if err := p.findDestination(table); err != nil {
		return nil, err
	}
	if err := p.planTrees(table); err != nil {
		return nil, err
	}
	p.planSharing()
	p.deliverNeeded()
	return p, p.prepareDestination()
}

// addOrigin plans a mount for an origin that the request names.
func (p *plan) addOrigin(typed config.Origin, table mounts.Table) error {
	origin, isFile, err := p.resolve(typed, table)
	if err != nil {
		return advice.MistypedMode(typed.Path, err)
	}
	ours := table.Ours()
	// A mount that read through another could wait for a chunk that it is fetching itself.
	inner := slices.IndexFunc(ours, func(m mounts.Info) bool { return mounts.Within(m.Point, origin.Path) })
	switch {
	case table.Holder(origin.Path).IsOurs():
		p.warn(fmt.Sprintf("%q is on a stagefs mount already, and keeps that mount's settings", origin.Path))
	case inner >= 0:
		p.warn(fmt.Sprintf("%q is not cached, because it holds the stagefs mount %q", origin.Path, ours[inner].Point))
	case isFile:
		p.files = append(p.files, origin)
	default:
		p.wanted = append(p.wanted, origin)
		p.warn(advice.LocalOrigin(origin.Path)...)
	}
	return nil
}

// resolve follows the symbolic links in an origin's path, and notes its other names.
func (p *plan) resolve(origin config.Origin, table mounts.Table) (_ config.Origin, isFile bool, err error) {
	typed, err := mounts.Abs(origin.Path)
	if err != nil {
		return origin, false, fmt.Errorf("bad origin: %w", err)
	}
	origin.ReadOnly = origin.ReadOnly || p.Settings.ReadOnly
	found, err := errand.Run(cmp.Or(p.Settings.Timeout, control.Forever), nil, func() (target, error) {
		return resolveOrigin(typed, origin.ReadOnly)
	})
	resolved := found.path
	switch errno, _ := errors.AsType[syscall.Errno](err); {
	case err == nil:
	case errno == unix.ENOENT, errno == unix.ENOTDIR:
		return origin, false, fmt.Errorf("cannot use the origin %q: %w. "+
			"An origin is a directory, or a file with :ro, and the command goes after --", origin.Path, errno)
	case errno == 0, errno == unix.EACCES, errno == unix.ENAMETOOLONG:
		return origin, false, fmt.Errorf("cannot use the origin %q: %w", origin.Path, err)
	default: // Its server is away, perhaps only for a moment. The keeper tries again.
		resolved, err = table.Resolve(typed)
		if err != nil {
			return origin, false, fmt.Errorf("cannot use the origin %q: %w", origin.Path, err)
		}
	}
	p.names[resolved] = resolved
	for _, name := range []string{filepath.Clean(typed), shellPath(origin.Path)} {
		if again, _ := filepath.EvalSymlinks(name); again == resolved {
			p.names[name] = resolved
		}
	}
	origin.Path = resolved
	return origin, found.isFile, nil
}

// shellPath is what a script means by "$PWD/path", which keeps the symbolic links it came by.
func shellPath(path string) string {
	if dir := os.Getenv("PWD"); filepath.IsAbs(dir) && !filepath.IsAbs(path) {
		return filepath.Join(dir, path)
	}
	return ""
}

// checkCacheDir refuses an unsuitable cache directory that was set explicitly. If the default
// does not suit this node, the job runs uncached instead.
func (p *plan) checkCacheDir(origin string) error {
	if p.Settings.CacheDir == config.Defaults().CacheDir {
		return nil
	}
	_, err := cachedir.Check(p.Settings.CacheDir, cachedir.Use{Origin: origin, Sized: p.Settings.CacheSize != nil})
	if cachedir.DiskFault(err) {
		return nil
	}
	return err
}

// outermostNames lists, sorted, the origins' paths that do not lie inside another origin's.
func (p *plan) outermostNames() []string { return p.outermost(func(string) bool { return true }) }

// outermost is outermostNames for some of the paths.
func (p *plan) outermost(among func(name string) bool) (names []string) {
	var all []config.Origin
	for name := range p.names {
		if among(name) {
			all = append(all, config.Origin{Path: name})
		}
	}
	for _, origin := range layout.Stack(all) {
		names = append(names, origin.Path)
	}
	return names
}

func (p *plan) warn(warnings ...string) {
	for _, warning := range warnings {
		fmt.Fprintln(p.Stderr, "stagefs: warning:", warning)
	}
}
