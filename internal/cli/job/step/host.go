package step

import (
	"errors"
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/proc"
	"stagefs/internal/sys/process"
)

// HostCommand is the hidden subcommand that must call [BecomeHost] with its argument.
const HostCommand = "step"

// hostName is a host's name in ps.
const hostName = "stagefs-step"

// A host is started in two stages, so that it is no task's descendant. Whoever kills one task with all
// below it then spares the others' mounts.
const (
	firstStage  = "start"
	secondStage = "host"
)

// IsHost reports whether a process is the host of some step.
func IsHost(pid int) bool { return proc.NameOf(pid) == hostName }

// StartHost starts a host, and returns the connection to it.
func StartHost() (*rpc.Conn, error) {
	starter, conn, err := process.Command{Name: HostCommand, Argument: firstStage, Env: os.Environ()}.Connect()
	if err != nil {
		return nil, fmt.Errorf("start the step's host: %w", err)
	}
	await.AtMost(greetingLimit, func() { _, _ = starter.Wait() })
	return conn, nil
}

// BecomeHost calls serve in the host's process, with the connection to the task that started it.
func BecomeHost(argument string, serve func(task *rpc.Conn) error) error {
	if argument != firstStage && argument != secondStage {
		return errors.New("only `stagefs run` starts the host of a step")
	}
	task := process.EnterBackground()
	proc.SetName(hostName)
	if argument == firstStage {
		_, err := process.Command{Name: HostCommand, Argument: secondStage, Env: os.Environ(), Parent: task}.Start()
		return err
	}
	conn, err := rpc.FileConn(task)
	if err != nil {
		return fmt.Errorf("connect to the first task: %w", err)
	}
	return serve(conn)
}

// TakeOver makes a vacancy's listener this process's own.
func TakeOver(listener *os.File) (*rpc.Listener, error) {
	// Callers are shown the process that last called listen, and do not wait for one that has ended.
	if err := unix.Listen(int(listener.Fd()), math.MaxInt32); err != nil {
		return nil, fmt.Errorf("listen for the step's tasks: %w", err)
	}
	return rpc.FileListener(listener)
}

// AdmitOwnUser is a host's [rpc.Service.Admit]. Root is refused too: it has no business in a user's namespaces.
func AdmitOwnUser(caller *rpc.Conn) error {
	if !caller.FromSameUser() {
		return errors.New("this step belongs to another user")
	}
	return nil
}
