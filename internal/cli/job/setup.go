package job

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/doctor"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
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
	if p.setuid != "" {
		p.Settings.AllowOther = true // It makes its binds as root.
	}
	s, err := p.attempt(supervisor.Shared, inherited)
	if err == nil && obstacle != "" && s.cachesAny() {
		p.warn(fmt.Sprintf("cannot mount in place (%s). Only paths that start with $STAGEFS_ROOT are cached, "+
			"and the usual paths in containers. --no-namespace asks for this form with no warning", obstacle))
	}
	return s, err
}

func (p *plan) isolation() supervisor.Isolation {
	if len(p.wanted) == 0 && len(p.files) == 0 && p.Settings.Scratch == nil {
		return supervisor.Shared
	}
	// In a user namespace a setuid runtime works without its privilege. Apptainer loses nothing
	// by that, but Singularity may have to unpack the image.
	keepsPrivilege := p.setuid == "singularity" && doctor.UsersMayAllowOther()
	switch {
	case p.Settings.NoNamespace, keepsPrivilege:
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
	s.supervisor, err = supervisor.Start(isolation, inherited)
	if err != nil {
		if isolation != supervisor.Shared {
			return nil, namespaceRefusal{fmt.Errorf("no namespace can be made: %w", err)}
		}
		return nil, fmt.Errorf("cannot start the job's supervisor: %w", err)
	}
	if err := p.populate(s); err != nil {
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

// populate gives a stage its scratch, its origins and its $STAGEFS_OUT.
func (p *plan) populate(s *stage) error {
	if err := p.addScratch(s); err != nil {
		return err
	}
	if s.isolation == supervisor.Shared {
		p.addUnderRoot(s)
	} else if err := p.addInPlace(s); err != nil {
		return err
	}
	return p.addOutputs(s)
}

func (p *plan) addInPlace(s *stage) error {
	for _, origin := range layout.Stack(p.wanted) {
		if p.borrowInPlace(s, origin) {
			continue
		}
		err := s.mount(p.originSpec(origin, origin.Path))
		// Once a mount has been made, the namespace is not what is wrong with one that --auto found.
		dispensable := len(s.mounts)+len(s.borrowed) > 0 && slices.Contains(p.automatic, origin.Path)
		if _, refused := errors.AsType[namespaceRefusal](err); refused && !dispensable {
			return err
		}
		s.noteUncached(origin.Path, err)
		p.borrowBelow(s, origin)
	}
	return p.addFiles(s)
}

func (p *plan) addUnderRoot(s *stage) {
	origins, warnings := layout.Flatten(p.wanted)
	s.warnings = append(s.warnings, warnings...)
	for _, origin := range origins {
		if p.borrowUnderRoot(s, origin) {
			continue
		}
		point, err := p.pointUnderRoot(s, origin.Path)
		if err == nil {
			err = s.mount(p.originSpec(origin, point))
		}
		s.noteUncached(origin.Path, err)
	}
	_ = p.addFiles(s) // Only a namespace can be refused.
	if !s.cachesAny() {
		return // $STAGEFS_ROOT will be empty.
	}
	writable := slices.ContainsFunc(s.mounts, func(m mount) bool { return m.spec.Scratch == nil && !m.spec.ReadOnly })
	if writable && s.root.cleaned && p.letsRootIn(s) {
		s.warnings = append(s.warnings, fmt.Sprintf("root can enter the mounts in %s, so a cleaner of temporary files could delete the "+
			"origin's. Add :ro to the origins, or ask the admins to make %s with mode 1777", s.root.path, packagedPlace))
	}
	p.linkUnmountedNames(s)
}

// linkUnmountedNames makes each of the origins' names lead somewhere under the root directory. One
// without a mount of its own gets a symbolic link: to the mount that has its files, or else to the origin.
func (p *plan) linkUnmountedNames(s *stage) {
	for _, name := range p.outermostNames() {
		target := p.names[name]
		if s.covers(s.root.path + name) {
			continue
		}
		if cached, isFile := s.cachedFile(target); isFile {
			target = cached
		} else if s.covers(s.root.path + target) {
			target = s.root.path + target
		}
		if err := layout.Link(s.root.path, name, target); err != nil {
			s.warnings = append(s.warnings, fmt.Sprintf("$STAGEFS_ROOT does not lead to %q: %v", name, err))
		}
	}
}

// originSpec describes the mount of one of the job's origins on point, with its trace and its sharing.
func (p *plan) originSpec(origin config.Origin, point string) control.MountSpec {
	spec := p.Settings.Mount(origin, point)
	if spec.ReadOnly {
		spec.Share = p.share
	}
	if p.Settings.TraceDir != "" {
		spec.TraceFile = p.traceFile(spec.Origin)
		spec.WriteTrace = isFirstTask()
	}
	return spec
}

func (p *plan) pointUnderRoot(s *stage, path string) (string, error) {
	if err := p.needRoot(s); err != nil {
		return "", err
	}
	return layout.MakePoint(s.root.path, path)
}

// needRoot gives the stage a root directory, unless it has one.
func (p *plan) needRoot(s *stage) (err error) {
	if s.root != nil {
		return nil
	}
	s.root, err = makeRoot(rootPlaces(p.letsRootIn(s)), func(place string) bool {
		return slices.ContainsFunc(p.outermostNames(), func(name string) bool { return mounts.Within(place, name) })
	})
	if err != nil {
		return err
	}
	return s.supervisor.Adopt(s.root.path)
}

// letsRootIn tells whether root's processes outside the job can enter the stage's mounts.
func (p *plan) letsRootIn(s *stage) bool {
	return s.isolation == supervisor.Shared && (p.Settings.AllowOther || os.Geteuid() == 0)
}
