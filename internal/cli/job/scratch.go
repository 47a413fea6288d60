package job

import (
	"errors"
	"fmt"
	"path/filepath"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/doctor"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/service/keeper"
)

// scratchNeedsNamespace tells whether a hard scratch would stop a setuid runtime's containers, were
// it mounted outside a user namespace. Inside one, the runtime does without its privilege.
func (p *plan) scratchNeedsNamespace() bool {
	return !p.Settings.SoftScratch && !p.borrowsScratch() && !doctor.UsersMayAllowOther() && p.possibleSetuid() != ""
}

func (p *plan) addScratch(s *stage) error {
	if p.borrowsScratch() {
		s.scratch = p.lender.Root + layout.ScratchName
		return nil
	}
	if p.Settings.Scratch == nil {
		return nil
	}
	if s.host != nil {
		return p.askForScratch(s)
	}
	settings := p.Settings
	// A setuid runtime binds as root, which can enter a plain directory but not our mount.
	if s.isolation == supervisor.Shared && p.possibleSetuid() != "" && !doctor.UsersMayAllowOther() {
		if !settings.SoftScratch {
			s.warnings = append(s.warnings, fmt.Sprintf("the size of the scratch is not enforced: "+
				"for that, setuid %s needs user namespaces, or user_allow_other in /etc/fuse.conf", p.possibleSetuid()))
		}
		settings.SoftScratch, settings.AllowOther = true, false
	}
	err := p.mountScratch(s, settings)
	if errors.As(err, new(keeper.OtherDaemonError)) && !settings.SoftScratch {
		settings.SoftScratch = true // Only that kind can do without a daemon.
		err = p.mountScratch(s, settings)
	}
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
	point, err := p.mountUnderRoot(s, name, func(point string) error { return s.mount(settings.ScratchMount(point)) })
	if err != nil {
		return err
	}
	s.scratch, s.ownsScratch = point, true
	s.scratchKeeper = s.mounts[len(s.mounts)-1].keeper
	if settings.SoftScratch {
		s.scratch = p.shorten(s, s.scratchKeeper.ScratchDirectory())
	}
	return nil
}

// longTMPDIR is the length past which a TMPDIR leaves too little for the sockets that programs put
// there. Their paths can have only 107 bytes.
const longTMPDIR = 64

// shorten gives a soft scratch a short path in the root directory.
func (p *plan) shorten(s *stage, directory string) string {
	if s.isolation == supervisor.Shared {
		// The link leads to the parent, so that TMPDIR itself is a directory to find and du.
		if len(directory) <= longTMPDIR || layout.Link(s.root.Path, layout.ScratchName, filepath.Dir(directory)) != nil {
			return directory
		}
		return filepath.Join(s.root.Path, layout.ScratchName, filepath.Base(directory))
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
