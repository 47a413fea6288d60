package job

import (
	"errors"
	"fmt"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/doctor"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/service/keeper"
)

func (p *plan) addScratch(s *stage) error {
	if p.borrowScratch(s) || p.Settings.Scratch == nil {
		return nil
	}
	settings := p.Settings
	// A setuid runtime binds as root, which can enter a plain directory but not our mount.
	if p.setuid != "" && s.isolation == supervisor.Shared && !doctor.UsersMayAllowOther() {
		if !settings.SoftScratch {
			s.warnings = append(s.warnings, fmt.Sprintf("the size of the scratch is not enforced: "+
				"for that, setuid %s needs user namespaces, or user_allow_other in /etc/fuse.conf", p.setuid))
		}
		settings.SoftScratch, settings.AllowOther = true, false
	}
	err := p.mountScratch(s, settings)
	if err != nil && !errors.As(err, new(keeper.ScratchError)) {
		return fmt.Errorf("cannot reserve the --scratch space: %w", err)
	}
	return err
}

func (p *plan) mountScratch(s *stage, settings config.Settings) error {
	name := layout.ScratchName
	if settings.SoftScratch {
		name = layout.RoomName
	}
	point, err := p.pointUnderRoot(s, name)
	if err != nil {
		return err
	}
	if err := s.mount(settings.ScratchMount(point)); err != nil {
		return err
	}
	s.scratch = point
	s.scratchKeeper = s.mounts[len(s.mounts)-1].keeper
	if settings.SoftScratch {
		s.scratch = p.shorten(s, s.scratchKeeper.ScratchDirectory())
	}
	return nil
}

// shorten gives a soft scratch the same short path as a hard one, if the job has a mount namespace.
// Programs put sockets in TMPDIR, whose paths can have only 107 bytes.
func (p *plan) shorten(s *stage, directory string) string {
	if s.isolation == supervisor.Shared {
		return directory
	}
	point, err := p.pointUnderRoot(s, layout.ScratchName)
	if err == nil {
		err = s.supervisor.Bind(directory, point)
	}
	if err != nil {
		return directory
	}
	return point
}
