package job

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/doctor"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"
)

// Request is a job as it was typed.
type Request struct {
	Origins  []string // each is ORIGIN[:ro|:static]
	Auto     bool     // every network mount is an origin too
	Prefetch []string
	StageOut string // empty for none; it needs a scratch
	Command  []string
	Settings config.Settings
	Stderr   io.Writer // for warnings and the summary
}

// Run runs the command and returns its exit status. With an error and a status of zero, the
// command was never tried.
func Run(request Request) (status int, err error) {
	inherited := supervisor.TakeDescriptors()
	// A closed standard error must not cost the command's status.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)

	p, err := makePlan(request)
	if err != nil {
		return 0, err
	}
	witness := sync.OnceValue(supervisor.StartWitness)
	go witness() // It starts while the mounts are made.
	defer func() { witness().Stop() }()
	s, err := p.setUp(inherited)
	if err != nil {
		return 0, err
	}
	swept := inBackground(layout.SweepRoots)

	signals := catchSignals(witness())
	command := p.command(s)
	stopPrefetch := p.startPrefetch(s)
	signals.waitFor(func() { status, err = s.supervisor.Launch(command) })
	s.dismissMounter()
	started := err == nil
	if started {
		var ended time.Time
		signals.forward(s, func() { status, ended, err = s.supervisor.Wait() })
		s.ending.At = ended
		s.ending.Succeeded = status == 0
	}
	stopPrefetch()
	stagedOut, complete := p.finishOutputs(s, signals)
	if !complete && status == 0 {
		status = 1
	}
	var outcomes []report.Outcome
	signals.waitFor(func() {
		outcomes = s.tearDown()
		<-swept
	})
	status = exitStatusAfterSaves(status, outcomes)
	if started {
		p.summarize(slices.DeleteFunc(outcomes, p.wentUnused), append(stagedOut, p.describeCaches(s)...))
	}
	if started && err != nil && !errors.Is(err, supervisor.ErrGone) {
		p.warn(err.Error())
		err = nil
	}
	return status, err
}

// summarize prints the summary. --quiet leaves it out, but like any other warning, one about
// files that may be damaged is still printed.
func (p *plan) summarize(outcomes []report.Outcome, notes []string) {
	p.warn(report.ShareTrouble(outcomes)...)
	if p.Settings.Quiet {
		p.warn(report.Damage(outcomes)...)
		return
	}
	for _, line := range slices.Concat(report.Summary(outcomes), notes) {
		fmt.Fprintln(p.Stderr, "stagefs:", line)
	}
}

// describeCaches gives the summary's lines on which caches served the job.
func (p *plan) describeCaches(s *stage) (lines []string) {
	for _, b := range s.borrowed {
		lines = append(lines, fmt.Sprintf("%q was served by the mount that the cluster made for this job", b.origin))
	}
	if len(p.wanted)+len(p.files) > len(s.borrowed) {
		lines = append(lines, doctor.PlaceAdvice(p.Settings.CacheDir)...)
	}
	return lines
}
