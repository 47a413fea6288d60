package job

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"stagefs/internal/job/layout"
	"stagefs/internal/job/supervisor"
	"stagefs/internal/mounts"
)

// setUp makes the best stage that this node allows.
func (p *plan) setUp(inherited supervisor.Descriptors) (*stage, error) {
	var obstacle string // why the origins are not mounted in place
	if isolation := p.isolation(); isolation != supervisor.Shared {
		s, err := p.attempt(isolation, inherited)
		refused, ok := errors.AsType[namespaceRefusal](err)
		if !ok {
			return s, err
		}
		obstacle = refused.Error()
	}
	s, err := p.attempt(supervisor.Shared, inherited)
	if err == nil && obstacle != "" && s.cachesAny() {
		p.warn(fmt.Sprintf("cannot mount in place (%s). Only paths that start with $STAGEFS_ROOT are cached, "+
			"and the usual paths in containers. --no-namespace asks for this form with no warning", obstacle))
	}
	return s, err
}

func (p *plan) isolation() supervisor.Isolation {
	if len(p.wanted) == 0 && p.Settings.Scratch == nil {
		return supervisor.Shared
	}
	if os.Geteuid() != 0 && namesSetuidRuntime(p.Command) {
		p.Settings.AllowOther = true // It makes its binds as root.
		return supervisor.Shared
	}
	switch {
	case p.Settings.NoNamespace:
		return supervisor.Shared
	case os.Geteuid() == 0:
		return supervisor.MountNamespace
	default:
		return supervisor.UserNamespace
	}
}

// attempt makes one form of stage, or leaves nothing. It gives a namespaceRefusal if the
// namespace cannot be had or cannot be mounted in.
func (p *plan) attempt(isolation supervisor.Isolation, inherited supervisor.Descriptors) (*stage, error) {
	s := &stage{isolation: isolation, cache: p.Settings.Cache()}
	var err error
	if s.supervisor, err = supervisor.Start(isolation, inherited); err != nil {
		if isolation != supervisor.Shared {
			return nil, namespaceRefusal{fmt.Errorf("no namespace can be made: %w", err)}
		}
		return nil, fmt.Errorf("cannot start the job's supervisor: %w", err)
	}
	if err = p.addScratch(s); err == nil {
		if isolation == supervisor.Shared {
			p.addUnderRoot(s)
		} else {
			err = p.addInPlace(s)
		}
	}
	if err != nil {
		s.tearDown()
		return nil, err
	}
	for i, warning := range s.warnings {
		if !slices.Contains(s.warnings[:i], warning) { // Each mount hears the same about the cache.
			p.warn(warning)
		}
	}
	return s, nil
}

func (p *plan) addScratch(s *stage) error {
	if p.Settings.Scratch == nil {
		return nil
	}
	point, err := p.pointUnderRoot(s, layout.ScratchName)
	if err == nil {
		err = s.mount(p.Settings.ScratchMount(point))
	}
	// The daemon's own refusal says all this already.
	if err != nil && !strings.Contains(err.Error(), "--scratch") {
		return fmt.Errorf("cannot reserve the --scratch space: %w", err)
	}
	s.scratch = point
	return err
}

func (p *plan) addInPlace(s *stage) error {
	for _, origin := range layout.Stack(p.wanted) {
		err := s.mount(p.Settings.Mount(origin, origin.Path))
		if _, ok := errors.AsType[namespaceRefusal](err); ok {
			return err
		}
		s.noteUncached(origin.Path, err)
	}
	return nil
}

func (p *plan) addUnderRoot(s *stage) {
	origins, warnings := layout.Flatten(p.wanted)
	s.warnings = append(s.warnings, warnings...)
	for _, origin := range origins {
		point, err := p.pointUnderRoot(s, origin.Path)
		if err == nil {
			err = s.mount(p.Settings.Mount(origin, point))
		}
		s.noteUncached(origin.Path, err)
	}
	if !s.cachesAny() {
		return // $STAGEFS_ROOT will be empty.
	}
	for _, name := range p.outermostNames() {
		target := p.names[name]
		if s.covers(s.root.path + name) {
			continue
		} else if s.covers(s.root.path + target) {
			target = s.root.path + target
		}
		if err := layout.Link(s.root.path, name, target); err != nil {
			s.warnings = append(s.warnings, fmt.Sprintf("$STAGEFS_ROOT does not lead to %q: %v", name, err))
		}
	}
}

func (p *plan) pointUnderRoot(s *stage, path string) (string, error) {
	if s.root == nil {
		root, err := makeRoot(func(place string) bool {
			return slices.ContainsFunc(p.outermostNames(), func(name string) bool { return mounts.Within(place, name) })
		})
		if err != nil {
			return "", err
		}
		s.root = root
		if err := s.supervisor.Adopt(root.path); err != nil {
			return "", err
		}
	}
	return layout.MakePoint(s.root.path, path)
}

// ownIDs tells whether a mount's users are in a namespace that maps one user alone: the
// supervisor's, or one that we were started in.
func ownIDs(isolation supervisor.Isolation) bool {
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	fields := strings.Fields(string(mapping))
	return isolation == supervisor.UserNamespace || len(fields) == 3 && fields[2] == "1"
}
