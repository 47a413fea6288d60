package job

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/internal/cachedir"
	"stagefs/internal/config"
	"stagefs/internal/control"
	"stagefs/internal/errand"
	"stagefs/internal/job/layout"
	"stagefs/internal/job/supervisor"
	"stagefs/internal/mounts"
)

// plan is a request that has been checked.
type plan struct {
	Request
	names  map[string]string // every path the job may use for an origin, to its resolved path
	wanted []config.Origin   // resolved, and to be cached
}

func makePlan(request Request) (*plan, error) {
	if err := refuseLaunchers(request); err != nil {
		return nil, err
	}
	p := &plan{Request: request, names: map[string]string{}}
	if len(p.Origins) == 0 && p.Settings.Scratch == nil {
		p.warn("nothing is cached: name an origin before --, or ask for --scratch")
	}
	table, err := mounts.Read()
	if err != nil {
		return nil, err
	}
	ours, err := mounts.List()
	if err != nil {
		return nil, err
	}
	for _, argument := range request.Origins {
		origin, err := p.resolve(config.ParseOrigin(argument), table)
		if err != nil {
			return nil, err
		}
		// A daemon must never read through a mount that it may be serving.
		inner := slices.IndexFunc(ours, func(m mounts.Info) bool { return mounts.Within(m.Point, origin.Path) })
		switch {
		case table.Holder(origin.Path).IsStagefs():
			p.warn(fmt.Sprintf("%q is on a stagefs mount already, and keeps that mount's settings", origin.Path))
		case inner >= 0:
			p.warn(fmt.Sprintf("%q is not cached, because it holds the stagefs mount %q", origin.Path, ours[inner].Point))
		default:
			p.wanted = append(p.wanted, origin)
		}
	}
	return p, p.checkCacheDir()
}

// resolve follows the symbolic links in an origin's path, and notes its other names.
func (p *plan) resolve(origin config.Origin, table mounts.Table) (config.Origin, error) {
	typed, err := mounts.Abs(origin.Path)
	if err != nil {
		return origin, fmt.Errorf("bad origin: %w", err)
	}
	resolved, err := errand.Run(cmp.Or(p.Settings.Timeout, control.Forever), nil, func() (string, error) {
		return filepath.EvalSymlinks(typed + "/.")
	})
	switch errno, _ := errors.AsType[syscall.Errno](err); {
	case err == nil:
	case errno == unix.ENOENT, errno == unix.ENOTDIR:
		return origin, fmt.Errorf("cannot use the origin %q: %w. An origin is a folder, and the command goes after --", origin.Path, errno)
	case errno == 0, errno == unix.EACCES, errno == unix.ENAMETOOLONG:
		return origin, fmt.Errorf("cannot use the origin %q: %w", origin.Path, err)
	default: // Its server is away, perhaps only for a moment. The keeper tries again.
		if resolved, err = table.Resolve(typed); err != nil {
			return origin, fmt.Errorf("cannot use the origin %q: %w", origin.Path, err)
		}
	}
	p.names[resolved] = resolved
	for _, name := range []string{filepath.Clean(typed), shellPath(origin.Path)} {
		if again, _ := filepath.EvalSymlinks(name); again == resolved {
			p.names[name] = resolved
		}
	}
	return config.Origin{Path: resolved, ReadOnly: origin.ReadOnly || p.Settings.ReadOnly}, nil
}

// shellPath is what a script means by "$PWD/path", which keeps the symbolic links it came by.
func shellPath(path string) string {
	if dir := os.Getenv("PWD"); filepath.IsAbs(dir) && !filepath.IsAbs(path) {
		return filepath.Join(dir, path)
	}
	return ""
}

// checkCacheDir refuses a wrong place that somebody chose. If it is the default that does
// not suit this node, the job runs uncached instead.
func (p *plan) checkCacheDir() error {
	if p.Settings.CacheDir == config.Defaults().CacheDir {
		return nil
	}
	for _, origin := range p.wanted {
		use := cachedir.Use{Origin: origin.Path, Sized: p.Settings.CacheSize != nil}
		if _, err := cachedir.Check(p.Settings.CacheDir, use); err != nil && !cachedir.DiskFault(err) {
			return err
		}
	}
	return nil
}

// outermostNames are the names that no other leads through, sorted.
func (p *plan) outermostNames() (names []string) {
	var all []config.Origin
	for name := range p.names {
		all = append(all, config.Origin{Path: name})
	}
	for _, origin := range layout.Stack(all) {
		names = append(names, origin.Path)
	}
	return names
}

// command is the job's command with the variables and working directory that suit the stage.
func (p *plan) command(s *stage) supervisor.Command {
	view := layout.View{Origins: p.outermostNames(), Scratch: s.scratch}
	if s.isolation == supervisor.Shared && s.cachesAny() {
		view.Root = s.root.path
	}
	variables, warnings := view.Variables(os.Getenv)
	p.warn(warnings...)
	command := supervisor.Command{Args: p.Command, Env: os.Environ()}
	for _, variable := range variables {
		prefix := variable.Name + "="
		command.Env = slices.DeleteFunc(command.Env, func(pair string) bool { return strings.HasPrefix(pair, prefix) })
		command.Env = append(command.Env, prefix+variable.Value)
	}
	if dir, err := unix.Getwd(); err == nil && s.covers(dir) {
		command.Dir = dir
	}
	return command
}

func (p *plan) warn(warnings ...string) {
	for _, warning := range warnings {
		fmt.Fprintln(p.Stderr, "stagefs: warning:", warning)
	}
}
