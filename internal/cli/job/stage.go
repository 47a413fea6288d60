package job

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"stagefs/internal/base/proc"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
)

// stage is a supervisor and the mounts that were made through it.
type stage struct {
	supervisor *supervisor.Supervisor
	isolation  supervisor.Isolation
	cache      control.CacheSpec
	root       *root  // nil until something needs it
	scratch    string // the job's TMPDIR
	mounts     []mount
	borrowed   []borrowed
	warnings   []string // held back, in case this stage is given up

	scratchKeeper *keeper.Keeper
	outputs       *outputs // nil without --stage-out

	ending  report.Ending
	notices sync.WaitGroup // calls that are telling the mounts of a signal
}

type mount struct {
	spec   control.MountSpec
	keeper *keeper.Keeper
	// directory is the real origin of a mount that is there for a single file, which spec names.
	directory string
	// missedSignal is set if the mount could not be told of a signal. It then cannot know which
	// saves were cut short, and must keep every file that they replaced.
	missedSignal *atomic.Bool
}

// namespaceRefusal means that the node does not let us mount in a namespace. Ubuntu's AppArmor
// lets the namespace be made, and refuses only then.
type namespaceRefusal struct{ error }

func (s *stage) mount(spec control.MountSpec) error {
	spec.OwnIDs = ownIDs(s.isolation)
	spec.OneUser = spec.OwnIDs
	spec.KeepPrevious = spec.Scratch == nil && !spec.ReadOnly
	k, err := keeper.Prepare(keeper.Options{Cache: s.cache, Mount: spec})
	if err != nil {
		return err
	}
	connection, err := s.supervisor.Mount(string(spec.Point), k.MountOptions())
	if err != nil {
		k.Close()
		if s.isolation != supervisor.Shared {
			return namespaceRefusal{err}
		}
		return err
	}
	warnings, err := k.Serve(connection)
	if err != nil {
		_ = s.supervisor.Unmount(string(spec.Point))
		k.Close()
		return err
	}
	s.warnings = append(s.warnings, warnings...)
	s.mounts = append(s.mounts, mount{spec: spec, keeper: k, missedSignal: new(atomic.Bool)})
	return nil
}

// ownIDs tells whether a mount's users are in a namespace that maps one user alone: the
// supervisor's, or one that we were started in.
func ownIDs(isolation supervisor.Isolation) bool {
	return isolation == supervisor.UserNamespace || proc.MapsOneUser()
}

func (s *stage) noteUncached(origin string, cause error) {
	if cause != nil {
		s.warnings = append(s.warnings, fmt.Sprintf("%q is read uncached: %v", origin, cause))
	}
}

func (s *stage) cachesAny() bool {
	return len(s.borrowed) > 0 || slices.ContainsFunc(s.mounts, func(m mount) bool { return m.spec.Scratch == nil })
}

func (s *stage) covers(path string) bool {
	return slices.ContainsFunc(s.mounts, func(m mount) bool { return mounts.Within(path, string(m.spec.Point)) }) ||
		slices.ContainsFunc(s.borrowed, func(b borrowed) bool { return mounts.Within(path, b.point) })
}

// tearDown ends the mounts, once the job's processes have ended, and reports on each.
func (s *stage) tearDown() []report.Outcome {
	// Unmounting drops the requests that the server has not read, and one may be a save's last close.
	unsettled := make([]error, len(s.mounts))
	if s.isolation == supervisor.Shared || !s.supervisor.Died() { // Else the mounts went with the namespace.
		s.notices.Wait()
		s.eachMount(func(i int, m mount) { unsettled[i] = m.settle(s.ending) })
	}
	s.supervisor.Finish()
	outcomes := make([]report.Outcome, len(s.mounts))
	s.eachMount(func(i int, m mount) {
		outcomes[i] = report.Outcome{Spec: m.spec, Ending: s.ending, Unsettled: unsettled[i]}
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
