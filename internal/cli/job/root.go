package job

import (
	"os"
	"slices"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/service/mounts"
)

// needRoot gives the stage a root directory, unless it has one.
func (p *plan) needRoot(s *stage) (err error) {
	if s.root != nil {
		return nil
	}
	s.root, err = layout.MakeRoot(layout.Places(p.exposure(s)), p.inOrigin)
	if err != nil {
		return err
	}
	return s.supervisor.Adopt(s.root.Outer)
}

// sealRoot seals the stage's root directory, if that is $STAGEFS_ROOT. Nothing can be added to it afterwards.
func (p *plan) sealRoot(s *stage) {
	if s.root != nil && s.root.Path == s.prefix {
		s.root.Seal(p.outermostNames())
	}
}

func (p *plan) inOrigin(path string) bool {
	return p.outputs.holds(path) || slices.ContainsFunc(p.outermostNames(), func(name string) bool { return mounts.Within(path, name) })
}

func (p *plan) exposure(s *stage) layout.Exposure {
	switch {
	case os.Geteuid() == 0, s.isolation == supervisor.Shared && p.Settings.AllowOther:
		return layout.ToRoot
	case s.isolation == supervisor.Shared && p.hasOrigins():
		return layout.ToUser
	default:
		return layout.ToNobody
	}
}

func (p *plan) pointUnderRoot(s *stage, name string) (string, error) {
	if err := p.needRoot(s); err != nil {
		return "", err
	}
	return layout.MakePoint(s.root.Path, name)
}

// mountUnderRoot has mount work on a new mount point of that name in the root directory. AppArmor
// lets fusermount3 mount in some places only, so a root that holds nothing yet moves on after a refusal.
func (p *plan) mountUnderRoot(s *stage, name string, mount func(point string) error) (point string, err error) {
	for {
		point, err = p.pointUnderRoot(s, name)
		if err != nil {
			return "", err
		}
		err = mount(point)
		holdsSomething := len(s.mounts)+len(s.cached)+len(s.spares) > 0
		if !mounts.HelperRefused(err) || holdsSomething || !p.moveRoot(s) {
			return point, err
		}
	}
}

// moveRoot replaces the stage's root directory by one in the next place, if there is one.
func (p *plan) moveRoot(s *stage) bool {
	next, err := layout.MakeRoot(s.root.Later, p.inOrigin)
	if err != nil {
		return false
	}
	s.root.Remove()
	s.root = next
	return s.supervisor.Adopt(next.Outer) == nil
}
