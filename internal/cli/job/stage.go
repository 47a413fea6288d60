package job

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/job/trees"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/proc"
)

// stage is a supervisor and the mounts that were made through it.
type stage struct {
	supervisor *supervisor.Supervisor
	// sharesSupervisor says that the supervisor is a host's, and outlasts this stage, which is one task's scratch.
	sharesSupervisor bool

	isolation supervisor.Isolation
	given     supervisor.Namespaces // those that the supervisor enters
	cache     control.CacheSpec
	root      *layout.Root           // nil until something needs it
	mounter   *supervisor.Supervisor // of the spares, while the job starts
	spares    []spare
	scratch   string // the job's TMPDIR
	mounts    []mount
	cached    cachedOrigins
	batch     *trees.Batch // nil unless this process stages trees
	holds     []*os.File   // of the batch's trees
	prefix    string       // $STAGEFS_ROOT
	host      *hostLink    // nil unless the step's host keeps the mounts of the origins
	warnings  []string     // held back, in case this stage is given up

	ownsScratch   bool             // it is not the prolog's
	scratchKeeper *keeper.Keeper   // nil also if the step's host keeps it
	mirror        *stageout.Mirror // nil unless this process stages outputs

	damage     error // to the batch's trees; set by tearDown
	ending     report.Ending
	terminated atomic.Bool    // the job has had SIGTERM
	notices    sync.WaitGroup // calls that are telling the mounts of a signal
}

type mount struct {
	spec   control.MountSpec
	keeper *keeper.Keeper
	// missedSignal is set if the mount could not be told of a signal. It then cannot know which
	// saves were cut short, and must keep every file that they replaced.
	missedSignal *atomic.Bool
}

// mountRefusal means that the node does not let us mount in the stage's way, though it may in another.
// Ubuntu's AppArmor lets a namespace be made, and refuses only a mount in it.
type mountRefusal struct{ error }

func (r mountRefusal) Unwrap() error { return r.error }

func isMountRefusal(err error) bool { return errors.As(err, new(mountRefusal)) }

func (s *stage) mount(spec control.MountSpec) error {
	spec.OneUser = s.isolation == supervisor.UserNamespace || proc.MapsOneUser()
	if s.isolation == supervisor.UserNamespace {
		spec.AllowOther = false // Nobody else is in there, and fusermount3 may not allow it.
	}
	writableOrigin := spec.Scratch == nil && !spec.ReadOnly
	takesSpare := writableOrigin && len(s.spares) > 0
	// The kernel refuses to change a file whose owner is not mapped where the mount was made.
	// That goes for an overlay's copy of a file too.
	spec.OwnIDs = spec.OneUser && (!spec.ReadOnly || spec.Mask != "") && !takesSpare
	spec.KeepPrevious = writableOrigin
	k, err := keeper.Prepare(keeper.Options{Cache: s.cache, Mount: spec})
	if err != nil {
		return err
	}
	var connection mounts.Connection
	if takesSpare {
		connection, err = s.takeSpare(string(spec.Point))
	} else {
		connection, err = s.supervisor.Mount(string(spec.Point), k.MountOptions())
	}
	if err != nil {
		k.Close()
		return mountRefusal{err}
	}
	warnings, err := k.Serve(connection)
	if err != nil {
		_ = s.supervisor.Unmount(string(spec.Point))
		k.Close()
		return err
	}
	s.warnings = append(s.warnings, warnings...)
	s.mounts = append(s.mounts, mount{spec: spec, keeper: k, missedSignal: new(atomic.Bool)})
	if spec.Scratch == nil && spec.Mask == "" {
		s.cached = append(s.cached, s.mounts[len(s.mounts)-1].describe())
	}
	return nil
}

func (m mount) describe() cachedOrigin {
	return cachedOrigin{Origin: string(m.spec.Origin), Point: string(m.spec.Point), Mount: m.keeper.Info(), Inside: ".", Closed: !m.spec.AllowOther}
}

// prefetchable is the cached origins, and the destination under an overlay.
func (s *stage) prefetchable() cachedOrigins {
	all := slices.Clone(s.cached)
	for _, m := range s.mounts {
		if m.spec.Mask != "" {
			all = append(all, m.describe())
		}
	}
	return all
}

// dropMountsAfter takes back all but the first count mounts. Nothing must have used them.
func (s *stage) dropMountsAfter(count int) {
	for _, m := range slices.Backward(s.mounts[count:]) {
		_ = s.supervisor.Unmount(string(m.spec.Point))
		_, _ = m.keeper.End(true)
		m.keeper.Close()
	}
	s.mounts = s.mounts[:count]
}

// isLayer picks the two mounts of --stage-out, which are neither an origin nor a scratch to the user.
func isLayer(o report.Outcome) bool { return o.Spec.Outputs || o.Spec.Mask != "" }

func (s *stage) noteUncached(origin string, cause error) {
	if other, ok := errors.AsType[keeper.OtherDaemonError](cause); ok {
		s.warnings = append(s.warnings, other.Warning()) // It is the same for every mount, and is printed once.
	} else if cause != nil {
		s.warnings = append(s.warnings, fmt.Sprintf("%q is read uncached: %v", origin, cause))
	}
}

func (s *stage) cachesAny() bool { return len(s.cached) > 0 }

// isGuest tells whether the supervisor has entered the host's mount namespace.
func (s *stage) isGuest() bool { return s.host != nil && s.isolation != supervisor.Shared }

// tearDown ends the mounts, once the job's processes have ended, and reports on each.
func (s *stage) tearDown() []report.Outcome {
	// Unmounting drops the requests that the server has not read, and one may be a save's last close.
	unsettled := make([]error, len(s.mounts))
	if s.isolation == supervisor.Shared || !s.supervisor.Died() { // Else the mounts went with the namespace.
		s.notices.Wait()
		s.eachMount(func(i int, m mount) {
			if !m.spec.ReadOnly {
				unsettled[i] = m.settle(s.ending)
			}
		})
	}
	s.discardSpares()
	awaitSupervisor := s.unmountAll()
	defer awaitSupervisor()
	s.closeMirror()
	outcomes := make([]report.Outcome, len(s.mounts))
	s.eachMount(func(i int, m mount) {
		outcomes[i] = report.Outcome{Spec: m.spec, Ending: s.ending, Unsettled: unsettled[i]}
		outcomes[i].MountStatus, outcomes[i].Err = m.keeper.End(true)
		m.keeper.Close()
	})
	if s.root != nil {
		s.root.Remove()
	}
	s.damage = s.batch.Close()
	s.dismissMounter()
	if !s.sharesSupervisor {
		keeper.HandOver()
	}
	return slices.DeleteFunc(outcomes, isLayer)
}

// unmountAll may leave the wait for the supervisor's exit to the caller.
func (s *stage) unmountAll() (await func()) {
	if !s.sharesSupervisor {
		return s.dismissSupervisor()
	}
	for _, m := range s.mounts {
		_ = s.supervisor.Unmount(string(m.spec.Point))
	}
	if s.root != nil && s.isolation != supervisor.Shared {
		_ = s.supervisor.Unmount(s.root.Path + layout.ScratchName) // A soft scratch is bound there.
	}
	return func() {}
}

// dismissSupervisor lets the server and the daemon end while the supervisor does, if no save depends on
// that. Its exit frees the mounts' pages and inodes, which takes a tenth of a second for 10,000 files.
func (s *stage) dismissSupervisor() (await func()) {
	gone := s.supervisor.Dismiss()
	hasWritable := slices.ContainsFunc(s.mounts, func(m mount) bool { return !m.spec.ReadOnly })
	if s.isolation == supervisor.Shared || hasWritable {
		<-gone
	}
	return func() { <-gone }
}

// eachMount works on all at once, so that a hung origin holds up no other.
func (s *stage) eachMount(work func(i int, m mount)) {
	var all sync.WaitGroup
	for i, m := range s.mounts {
		all.Go(func() { work(i, m) })
	}
	all.Wait()
}
