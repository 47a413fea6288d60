package job

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/config"
	"stagefs/internal/job/supervisor"
	"stagefs/internal/report"
)

// Request is a job as it was typed.
type Request struct {
	Origins  []string // ORIGIN[:ro]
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
	swept := inBackground(sweepRoots)

	signals := catchSignals(witness())
	command := p.command(s)
	signals.attend(func() { status, err = s.supervisor.Launch(command) })
	started := err == nil
	if started {
		signals.forward(s.supervisor, func() { status, err = s.supervisor.Wait() })
	}
	var outcomes []report.Outcome
	signals.attend(func() {
		outcomes = s.tearDown()
		<-swept
	})
	if started && !request.Settings.Quiet {
		for _, line := range report.Summary(outcomes) {
			fmt.Fprintln(request.Stderr, "stagefs:", line)
		}
	}
	if started && err != nil && !errors.Is(err, supervisor.ErrGone) {
		p.warn(err.Error())
		err = nil
	}
	return status, err
}
