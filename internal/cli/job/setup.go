package job

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/doctor"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
)

// errNothingInPlace means that no origin could be cached and no overlay mounted, so a user namespace would only cost.
var errNothingInPlace = errors.New("nothing is mounted in place")

// setUp makes the best stage that this node allows.
func (p *plan) setUp(inherited supervisor.Descriptors) (*stage, error) {
	if p.step != nil && p.hasCommonMounts() {
		if s, err := p.join(supervisor.Shared, inherited); s != nil || err != nil {
			return s, err
		}
	}
	isolation := p.isolation()
	if isolation == supervisor.Shared {
		p.outputs.forgoOverlay(p.whyShared())
		return p.setUpShared(inherited)
	}
	s, obstacle := p.attempt(isolation, inherited)
	if errors.Is(obstacle, errNothingInPlace) {
		p.wanted, p.files = nil, nil
		return p.setUp(inherited)
	}
	if !isMountRefusal(obstacle) {
		return s, obstacle
	}
	p.outputs.forgoOverlay(obstacle.Error())
	if err := p.checkUsualPaths(obstacle); err != nil {
		return nil, err
	}
	s, err := p.attempt(supervisor.Shared, inherited)
	if err == nil && s.cachesAny() {
		p.warnOnce(fmt.Sprintf("cannot mount in place (%s). Only paths that start with $STAGEFS_ROOT are cached or staged, "+
			"and the usual paths in containers. --no-namespace asks for this form with no warning", obstacle))
	}
	return s, err
}

// setUpShared makes a stage with no namespace, unless the scratch can be mounted only in one.
func (p *plan) setUpShared(inherited supervisor.Descriptors) (*stage, error) {
	s, err := p.attempt(supervisor.Shared, inherited)
	if !isMountRefusal(err) || p.Settings.NoNamespace || p.hasOrigins() {
		return s, err
	}
	s, inNamespace := p.attempt(supervisor.UserNamespace, inherited)
	if isMountRefusal(inNamespace) {
		return nil, err
	}
	return s, inNamespace
}

func (p *plan) hasOrigins() bool { return len(p.wanted)+len(p.files)+len(p.trees) > 0 }

// hasCommonMounts tells whether the tasks of a step have more to share than a namespace.
func (p *plan) hasCommonMounts() bool { return p.hasOrigins() || p.outputs.staged() }

func (p *plan) mountsInPlace() bool { return p.hasOrigins() || p.outputs.overlaid() }

// whyShared explains an isolation of [supervisor.Shared] to a job that would mount in place.
func (p *plan) whyShared() string {
	if p.Settings.NoNamespace {
		return "--no-namespace is set"
	}
	return "setuid singularity is kept out of a user namespace"
}

func (p *plan) isolation() supervisor.Isolation {
	switch {
	case p.Settings.NoNamespace, !p.mountsInPlace() && p.Settings.Scratch == nil:
		return supervisor.Shared
	case os.Geteuid() == 0:
		return supervisor.MountNamespace
	case !p.mountsInPlace() && !p.scratchNeedsNamespace():
		return supervisor.Shared
	// In a user namespace a setuid runtime works without its privilege. Apptainer loses nothing
	// by that, but Singularity may have to unpack the image.
	case p.setuid == "singularity" && doctor.UsersMayAllowOther():
		return supervisor.Shared
	default:
		return supervisor.UserNamespace
	}
}

// attempt makes one form of stage, or leaves nothing. It gives a mountRefusal if the stage's
// namespace cannot be had, or if something that it needs cannot be mounted.
func (p *plan) attempt(isolation supervisor.Isolation, inherited supervisor.Descriptors) (*stage, error) {
	needsHost := isolation != supervisor.Shared || p.Settings.Scratch != nil && !p.borrowsScratch()
	if p.step != nil && needsHost { // A task with origins or outputs has asked already.
		if s, err := p.join(isolation, inherited); s != nil || err != nil {
			return s, err
		}
	}
	if isolation == supervisor.Shared {
		if err := p.flattenTrees(); err != nil {
			return nil, err
		}
	}
	s := &stage{isolation: isolation, given: supervisor.Namespaces{User: p.userNamespace}, cache: p.Settings.Cache()}
	sshFiles := func() []supervisor.File { return nil }
	if isolation == supervisor.UserNamespace {
		sshFiles = findSSHFiles(!p.Settings.HomeIsAway)
	}
	if err := p.startSupervisor(s, inherited); err != nil {
		if s.root != nil {
			s.root.Remove()
		}
		_ = s.batch.Close()
		keeper.HandOver()
		s.dismissMounter()
		if isolation != supervisor.Shared {
			return nil, mountRefusal{fmt.Errorf("no namespace can be made: %w", err)}
		}
		return nil, fmt.Errorf("cannot start the job's supervisor: %w", err)
	}
	err := p.populate(s)
	if err == nil {
		p.copySSHFiles(s, sshFiles())
	}
	if err == nil || errors.Is(err, errNothingInPlace) {
		p.warnOnce(s.warnings...)
	}
	if err != nil {
		s.tearDown()
		return nil, err
	}
	return s, nil
}

// warnOnce leaves out repeats, since each mount hears the same about the cache.
func (p *plan) warnOnce(warnings ...string) {
	for _, warning := range warnings {
		if !slices.Contains(p.warned, warning) {
			p.warned = append(p.warned, warning)
			p.warn(warning)
		}
	}
}

// populate gives a stage its scratch, its trees, its origins and its $STAGEFS_OUT.
func (p *plan) populate(s *stage) error {
	if s.isolation == supervisor.Shared {
		p.admitSetuidRuntime()
	}
	if err := p.addScratch(s); err != nil {
		return err
	}
	if err := p.stageTrees(s); err != nil {
		return err
	}
	if s.isolation == supervisor.Shared {
		if err := p.addUnderRoot(s); err != nil {
			return err
		}
		return p.addOutputs(s)
	}
	needsNamespace := p.mountsInPlace()
	if err := p.addAllInPlace(s); err != nil {
		return err
	}
	s.discardSpares()
	if s.isolation == supervisor.UserNamespace && needsNamespace && !s.cachesAny() && !p.outputs.overlaid() {
		return errNothingInPlace
	}
	return nil
}

// addAllInPlace goes from the outside in, since each mount hides those that were made below it.
func (p *plan) addAllInPlace(s *stage) error {
	if err := p.addInPlace(s, p.originsAround()); err != nil {
		return err
	}
	if err := p.addOutputs(s); err != nil {
		return err
	}
	if err := p.addInPlace(s, p.originsWithin()); err != nil {
		return err
	}
	if err := p.addFiles(s); err != nil {
		return err
	}
	return p.showTrees(s)
}

func (p *plan) addInPlace(s *stage, origins []config.Origin) error {
	for _, origin := range origins {
		if p.borrowInPlace(s, origin) {
			continue
		}
		err := s.mount(p.originSpec(origin, origin.Path))
		// Once a mount has been made, the namespace is not what is wrong with one that --auto found.
		dispensable := len(s.mounts)+len(s.cached) > 0 && slices.Contains(p.automatic, origin.Path)
		if isMountRefusal(err) && !dispensable && !p.hasTrees() {
			return err
		}
		s.noteUncached(origin.Path, err)
		p.borrowBelow(s, origin)
	}
	return nil
}

func (p *plan) addUnderRoot(s *stage) error {
	origins, warnings := layout.Flatten(p.wanted)
	s.warnings = append(s.warnings, warnings...)
	// Our own mounts come first, because the root directory cannot move once it has links.
	var lent []config.Origin
	for _, origin := range origins {
		if _, ok := p.findLoanUnderRoot(origin); ok {
			lent = append(lent, origin)
		} else {
			p.addOriginUnderRoot(s, origin)
		}
	}
	for _, origin := range lent {
		if !p.borrowUnderRoot(s, origin) {
			p.addOriginUnderRoot(s, origin)
		}
	}
	_ = p.addFiles(s) // Only a namespace gives up after a refusal.
	if err := p.showTrees(s); err != nil {
		return err
	}
	if s.cachesAny() { // Otherwise $STAGEFS_ROOT will be empty.
		p.linkUnmountedNames(s)
		s.prefix = s.root.Path
	}
	return nil
}

// addOriginUnderRoot mounts an origin, and keeps root out of one that a cleaner could empty.
// Root lists every directory, whatever its mode.
func (p *plan) addOriginUnderRoot(s *stage, origin config.Origin) {
	_, err := p.mountUnderRoot(s, origin.Path, func(point string) error {
		spec := p.originSpec(origin, point)
		if spec.ReadOnly || !s.root.Cleaned || p.exposure(s) != layout.ToRoot {
			return s.mount(spec)
		}
		danger := fmt.Sprintf("a cleaner of %s could delete its files. Add :ro, or ask the admins to make %s with mode 1777",
			filepath.Dir(s.root.Outer), layout.PackagedPlace)
		if os.Geteuid() == 0 {
			return errors.New(danger)
		}
		if !doctor.UsersMayAllowOther() {
			return errors.New("root cannot be let in without user_allow_other in /etc/fuse.conf")
		}
		spec.AllowOther = false
		err := s.mount(spec)
		if err == nil {
			s.warnings = append(s.warnings, fmt.Sprintf("root is kept out of the mount of %q, so setuid containers read it uncached. "+
				"Otherwise %s", origin.Path, danger))
		}
		return err
	})
	s.noteUncached(origin.Path, err)
}

// linkUnmountedNames makes each of the origins' names lead somewhere under the root directory. One
// without a mount of its own gets a symbolic link: to the mount that has its files, or else to the origin.
func (p *plan) linkUnmountedNames(s *stage) {
	for _, name := range p.outermostNames() {
		target := p.names[name]
		if s.cached.cover(s.root.Path + name) {
			continue
		}
		if cached, found := s.cached.pointOf(target); found {
			target = cached
		} else if s.cached.cover(s.root.Path + target) {
			target = s.root.Path + target
		}
		if err := layout.Link(s.root.Path, name, target); err != nil {
			s.warnings = append(s.warnings, fmt.Sprintf("$STAGEFS_ROOT does not lead to %q: %v", name, err))
		}
	}
}

// originSpec describes the mount of one of the job's origins on point, with its trace and its sharing.
func (p *plan) originSpec(origin config.Origin, point string) control.MountSpec {
	spec := p.Settings.Mount(origin, point)
	spec.Trusted = p.trustedIn(origin.Path)
	spec.Tally = p.tallyOf(origin.Path)
	if spec.ReadOnly {
		spec.Share = p.share
	}
	if p.Settings.TraceDir != "" && !p.isInAbsentHome(p.Settings.TraceDir) {
		spec.TraceFile = p.traceFile(spec.Origin)
		spec.WriteTrace = p.writesTrace
		spec.Input = namedInput(p.Command)
	}
	return spec
}
