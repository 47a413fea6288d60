// Package errand runs a few system calls that may never return, such as a look at a hung
// origin, under a time limit and optionally as another user.
package errand

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"stagefs/internal/origin"
	"stagefs/internal/sys/await"
)

// ErrLate means that the work is still running, and that nobody waits for it any more.
var ErrLate = errors.New("no answer")

// Run does work as the given user (nil: as ourselves), and waits at most limit for it.
// Goroutines that work starts do not act as that user.
func Run[T any](limit time.Duration, as *origin.Identity, work func() (T, error)) (T, error) {
	if as != nil && os.Geteuid() != 0 && int(as.UID) == os.Geteuid() {
		as = nil
	}
	var value T
	var err error
	inTime := await.AtMost(limit, func() {
		err = as.Act(func() (err error) {
			value, err = work()
			return err
		})
	})
	if !inTime {
		var none T
		return none, fmt.Errorf("%w in %v", ErrLate, limit)
	}
	return value, err
}

// Do is Run for work without a result.
func Do(limit time.Duration, as *origin.Identity, work func() error) error {
	_, err := Run(limit, as, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

// StatFS asks for statfs of paths, which most clients pass to their server. It runs stat, the program,
// because a thread that is stuck on a hung mount would keep this process from exiting and its output
// open. Without that program it reports nothing.
func StatFS(limit time.Duration, stat string, paths ...string) error {
	return runProbe(limit, exec.Command(stat, append([]string{"-f", "--"}, paths...)...))
}

// Hangs reports whether a look at a path takes longer than limit. It runs stat, as [StatFS] does.
func Hangs(limit time.Duration, path string) bool {
	return errors.Is(runProbe(limit, exec.Command("/usr/bin/stat", "-L", "--", path)), ErrLate)
}

func runProbe(limit time.Duration, probe *exec.Cmd) error {
	probe.Dir = "/"
	if probe.Start() != nil {
		return nil
	}
	defer func() { _ = probe.Process.Kill() }()
	return Do(limit, nil, probe.Wait)
}
