package job

import (
	"fmt"
	"slices"
	"sync"

	"stagefs/internal/control"
	"stagefs/internal/job/supervisor"
	"stagefs/internal/keeper"
	"stagefs/internal/mounts"
	"stagefs/internal/report"
)

// stage is a supervisor and the mounts that were made through it.
type stage struct {
	supervisor *supervisor.Supervisor
	isolation  supervisor.Isolation
	cache      control.CacheSpec
	root       *root  // nil until something needs it
	scratch    string // its mount point
	mounts     []mount
	warnings   []string // held back, in case this stage is given up
}

type mount struct {
	spec   control.MountSpec
	keeper *keeper.Keeper
}

// namespaceRefusal means that the node does not let us mount in a namespace. Ubuntu's AppArmor
// lets the namespace be made, and refuses only then.
type namespaceRefusal struct{ error }

func (s *stage) mount(spec control.MountSpec) error {
	spec.OwnIDs = ownIDs(s.isolation)
	k, err := keeper.Prepare(keeper.Options{Cache: s.cache, Mount: spec})
	if err != nil {
		return err
	}
	device, number, err := s.supervisor.Mount(string(spec.Point), k.MountOptions())
	if err != nil {
		k.Close()
		if s.isolation != supervisor.Shared {
			return namespaceRefusal{err}
		}
		return err
	}
	warnings, err := k.Serve(device, number)
	if err != nil {
		_ = s.supervisor.Unmount(string(spec.Point))
		k.Close()
		return err
	}
	s.warnings = append(s.warnings, warnings...)
	s.mounts = append(s.mounts, mount{spec, k})
	return nil
}

func (s *stage) noteUncached(origin string, cause error) {
	if cause != nil {
		s.warnings = append(s.warnings, fmt.Sprintf("%q is read uncached: %v", origin, cause))
	}
}

func (s *stage) cachesAny() bool {
	return slices.ContainsFunc(s.mounts, func(m mount) bool { return m.spec.Scratch == nil })
}

func (s *stage) covers(path string) bool {
	return slices.ContainsFunc(s.mounts, func(m mount) bool { return mounts.Within(path, string(m.spec.Point)) })
}

// tearDown ends the mounts, once the job's processes have ended, and reports on each.
func (s *stage) tearDown() []report.Outcome {
	// Unmounting drops the requests that the daemon has not read, and one may be a save's last close.
	unsettled := make([]error, len(s.mounts))
	if s.isolation == supervisor.Shared || !s.supervisor.Died() { // Else the mounts went with the namespace.
		s.eachMount(func(i int, m mount) { unsettled[i] = m.keeper.Settle() })
	}
	s.supervisor.Finish()
	outcomes := make([]report.Outcome, len(s.mounts))
	s.eachMount(func(i int, m mount) {
		outcomes[i].Spec, outcomes[i].Unsettled = m.spec, unsettled[i]
		outcomes[i].MountStatus, outcomes[i].Err = m.keeper.End(true)
		m.keeper.Close()
	})
	if s.root != nil {
		s.root.remove()
	}
	keeper.HandOver()
	return outcomes
}

// eachMount works on all at once, so that a hung origin holds up no other.
func (s *stage) eachMount(work func(i int, m mount)) {
	var all sync.WaitGroup
	for i, m := range s.mounts {
		all.Go(func() { work(i, m) })
	}
	all.Wait()
}
