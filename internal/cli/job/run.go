package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/doctor"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"
)

// Request is a job as it was typed.
type Request struct {
	Origins  []string // each is ORIGIN[:ro|:static]
	Auto     bool     // every network mount is an origin too
	Prefetch []string
	StageOut string // empty for none
	Command  []string
	Settings config.Settings
	Flags    []string  // all of them as words, for a faster command line
	Stderr   io.Writer // for warnings and the summary
}

// Run runs the command and returns its exit status. With an error and a status of zero, the
// command was never tried.
func Run(request Request) (status int, err error) {
	began := time.Now()
	inherited := supervisor.TakeDescriptors()
	witness := supervisor.StartWitness()
	defer witness.Stop()
	// A closed standard error must not cost the command's status.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	go prepareToCatchSignals()

	p, err := makePlan(request)
	if err != nil {
		return 0, err
	}
	s, err := p.setUp(inherited)
	if err != nil {
		return failure(err)
	}
	if p.apart != nil && (s.cachesAny() || s.isolation == supervisor.UserNamespace) {
		p.warn(fmt.Sprintf("this task cannot join the step's other tasks on this node: %v. It has mounts of its own, "+
			"so it sees their files as another node would, and MPI may be unable to read their memory", p.apart))
	}
	swept := inBackground(layout.SweepRoots)
	finishOthers := p.deliverOthers()

	signals := catchSignals(witness)
	command := p.command(s)
	prefetching, stopPrefetch := context.WithCancel(context.Background())
	if s.host == nil {
		startPrefetch(prefetching, s.prefetchable(), p.Prefetch, func(warning string) { p.warn(warning) })
	}
	if s.mirror != nil {
		s.mirror.Start()
	}
	signals.waitFor(func() { status, err = s.supervisor.Launch(command) })
	launched := time.Now()
	s.dismissMounter()
	started := err == nil
	if started {
		var ended time.Time
		signals.forward(s, func() { status, ended, err = s.supervisor.Wait() })
		s.ending.At = ended
		s.ending.Succeeded = status == 0
	}
	stopPrefetch()
	ending := stageout.Ending{At: cmp.Or(s.ending.At, time.Now()), Status: status, CutShort: started && err != nil}
	delivered := p.finishOutputs(s, signals, ending)
	if !delivered.complete && status == 0 {
		status = 1
	}
	var result aftermath
	signals.waitFor(func() {
		result = p.end(s)
		<-swept
	})
	if result.lostData && status == 0 {
		status = 1
	}
	if started {
		lasted := ending.At.Sub(launched)
		p.summarize(result, delivered.summary)
		p.conclude(s, result, course{outputs: delivered.staged, lasted: lasted, overhead: time.Since(began) - lasted})
	}
	if started && err != nil && !errors.Is(err, supervisor.ErrGone) {
		p.warn(err.Error())
		err = nil
	}
	finishOthers(s, signals)
	return status, err
}

// aftermath is how a job's mounts have fared.
type aftermath struct {
	ended    []report.Outcome
	ongoing  []report.Outcome // other tasks still use these, and the last will give their figures
	notes    []string         // for the summary
	lostData bool
	last     bool // this task was the last to leave the step's host
}

// end takes the stage down, once the job's processes have ended.
func (p *plan) end(s *stage) (v aftermath) {
	v.ended = s.tearDown()
	if s.host == nil {
		v.notes = p.describeCaches(s)
	} else {
		p.leaveHost(s, &v)
	}
	if s.damage != nil {
		p.warn(s.damage.Error())
	}
	v.lostData = v.lostData || s.damage != nil || slices.ContainsFunc(slices.Concat(v.ended, v.ongoing), lostData)
	v.ended = slices.DeleteFunc(v.ended, p.wentUnused)
	return v
}

func (p *plan) leaveHost(s *stage, v *aftermath) {
	s.notices.Wait()
	f, err := s.host.leave(s.ending)
	v.ended = received(f.Scratch)
	if f.Damage != "" {
		s.damage = errors.New(f.Damage)
	}
	switch {
	case err != nil && s.host.writable:
		p.warn(fmt.Sprintf("the last files written may not have been saved: %v", err))
		v.lostData = true
	case err != nil:
		p.warn(fmt.Sprintf("there are no figures: %v", err))
	case !f.Last:
		v.ongoing = received(f.Origins)
	default:
		v.last = true
		v.ended = append(received(f.Origins), v.ended...)
		if f.Tasks > 1 && len(f.Origins) > 0 {
			v.notes = []string{fmt.Sprintf("the origins' figures are those of %d tasks on this node", f.Tasks)}
		}
		v.notes = append(v.notes, p.describeCaches(s)...)
	}
}

// summarize prints the summary. --quiet leaves it out, but like any other warning, one about
// files that may be damaged is still printed.
func (p *plan) summarize(v aftermath, stagedOut []string) {
	p.warn(report.ShareTrouble(v.ended)...)
	if p.Settings.Quiet {
		p.warn(report.Damage(slices.Concat(v.ended, v.ongoing))...)
		return
	}
	for _, line := range slices.Concat(report.Summary(v.ended), report.Damage(v.ongoing), stagedOut, v.notes) {
		fmt.Fprintln(p.Stderr, "stagefs:", line)
	}
}

// conclude ends the summary with the verdict, and with a faster line. Of a node's tasks, the last has the figures.
func (p *plan) conclude(s *stage, v aftermath, c course) {
	if p.Settings.Quiet || s.host != nil && !v.last {
		return
	}
	c.origins = slices.DeleteFunc(v.ended, func(o report.Outcome) bool { return o.Spec.Scratch != nil })
	for _, line := range p.judge(s, c) {
		fmt.Fprintln(p.Stderr, "stagefs:", line)
	}
	fmt.Fprint(p.Stderr, p.adviseFaster(s, c))
}

// describeCaches gives the summary's lines on which caches served the job.
func (p *plan) describeCaches(s *stage) (lines []string) {
	own := len(p.wanted) + len(p.files) + len(p.trees)
	for _, c := range s.cached {
		if c.Borrowed || c.Tree != nil && c.Tree.Lent {
			own--
		}
		if c.Tree != nil {
			lines = append(lines, c.Tree.Summary()...)
		}
		if c.Borrowed {
			lines = append(lines, fmt.Sprintf("%q was served by the mount that the cluster made for this job", c.Origin))
		}
	}
	if own > 0 {
		lines = append(lines, doctor.PlaceAdvice(p.Settings.CacheDir)...)
	}
	return lines
}
