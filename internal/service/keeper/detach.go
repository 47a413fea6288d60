package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/process"
)

// Command is the hidden command that must call [RunDetached].
const Command = "keeper"

// outcome is a detached keeper's one report to its parent.
type outcome struct {
	Warnings []string
	Failure  string
}

const reportOutcome rpc.Event[outcome] = "outcome"

// Detach starts a keeper as a process of its own, and returns when its mount is usable.
// If ctx ends first the keeper is killed, so that it cannot mount later.
func Detach(ctx context.Context, o Options) (warnings []string, err error) {
	keeper, report, err := startKeeper(o)
	if err != nil {
		return nil, err
	}
	defer report.Close()
	exited := make(chan struct{})
	go func() {
		_, _ = keeper.Wait()
		close(exited)
	}()
	ctx, cancel := context.WithTimeout(ctx, detachLimit)
	defer cancel()
	defer context.AfterFunc(ctx, report.Close)()

	var result *outcome
	report.Serve(reportOutcome.Handle(func(told outcome) {
		result = &told
		report.Close()
	}))
	if result != nil && result.Failure == "" {
		return result.Warnings, nil
	}
	if result == nil {
		_ = keeper.Kill()
	}
	await.Closed(drainLimit, exited) // A thread of it may be stuck on the origin.
	if result != nil {
		return nil, errors.New(result.Failure)
	}
	m, found, _ := mountOn(string(o.Mount.Point))
	if found && !answers(keeperAddress(m.Device), m) { // The keeper had got as far as mounting.
		_ = Unmount(m.Point, true)
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("cannot mount %s: gave up waiting for it or for the cache disk", o.Mount.Origin)
	}
	return nil, fmt.Errorf("cannot mount %s: the keeper died while starting. Try `stagefs mount -f` to see why", o.Mount.Origin)
}

func startKeeper(o Options) (keeper *os.Process, report *rpc.Conn, err error) {
	// The keeper has no working directory. Nothing here touches the paths: a thread stuck on
	// a hung origin would keep this process from exiting.
	paths := []*control.Path{&o.Cache.Dir, &o.Mount.Origin, &o.Mount.Point}
	if o.Mount.Scratch != nil { // The keeper makes a scratch's origin.
		paths = []*control.Path{&o.Cache.Dir, &o.Mount.Point}
	}
	for _, path := range paths {
		full, err := mounts.Abs(string(*path))
		if err != nil {
			return nil, nil, err
		}
		*path = control.Path(full)
	}
	argument, err := json.Marshal(o)
	if err != nil {
		return nil, nil, err
	}
	variables := append(process.JobVariables(), "PATH="+os.Getenv("PATH")) // PATH is for fusermount3.
	keeper, report, err = process.Command{Name: Command, Argument: string(argument), Env: variables}.Connect()
	if err != nil {
		return nil, nil, fmt.Errorf("cannot start the keeper: %w", err)
	}
	return keeper, report, nil
}

// RunDetached is the main function of the process that Detach starts.
func RunDetached(argument string) error {
	var o Options
	if err := json.Unmarshal([]byte(argument), &o); err != nil {
		return fmt.Errorf("only stagefs itself starts a keeper: %w", err)
	}
	report, err := rpc.FileConn(process.EnterBackground())
	if err != nil {
		return fmt.Errorf("only stagefs itself starts a keeper: %w", err)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	signal.Ignore(syscall.SIGHUP)

	var warnings []string
	k, err := Prepare(o)
	if err == nil {
		defer k.Close()
		if k.mountDir != nil {
			cachedir.LogCrashes(string(k.options.Cache.Dir))
		}
		warnings, err = k.mount()
		if err != nil {
			k.Close()
			HandOver()
		}
	}
	result := outcome{Warnings: warnings}
	if err != nil {
		result.Failure = err.Error()
	}
	unheard := reportOutcome.Send(context.Background(), report, result)
	report.Close()
	switch {
	case err != nil:
		return err
	case unheard != nil: // The user has pressed Ctrl-C, and expects no mount.
		return k.stop()
	}
	return k.stay(signals, termGrace)
}
