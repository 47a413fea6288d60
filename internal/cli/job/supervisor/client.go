package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/environ"
	"stagefs/internal/rpc"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/proc"
)

// CommandName is the hidden subcommand that must call [Main] with its arguments.
const CommandName = "supervise"

// Isolation says which namespaces a supervisor gets.
type Isolation int

// The kinds of Isolation.
const (
	Shared         Isolation = iota // none
	MountNamespace                  // enough for root
	UserNamespace                   // a mount namespace inside a user namespace
)

// ErrGone means that the supervisor died.
var ErrGone = errors.New("the job's supervisor was killed")

// Supervisor is run's handle on a supervisor process. Launch, Wait and Finish are for one goroutine.
// Any may make the other requests, which are carried out one at a time.
type Supervisor struct {
	pid   int
	conn  *rpc.Conn
	ended chan result
}

// Start starts a supervisor, which will pass the inherited descriptors on to the command. It enters
// those of its namespaces that are given, and makes the others. This process becomes a subreaper, to
// inherit the job's processes if the supervisor dies. forked is called as soon as other processes may
// be started again, which is well before the supervisor answers.
func Start(isolation Isolation, given Namespaces, inherited Descriptors, forked func()) (*Supervisor, error) {
	if isolation != UserNamespace { // Only that form needs one.
		given.User = nil
	}
	if given.User == nil && given.Mount == nil {
		return startProcess(role{Isolation: isolation}, forkWith(isolation.Attributes()), inherited, forked)
	}
	return startProcess(role{Isolation: isolation, Guest: given.Mount != nil}, given.prepareFork(), inherited, forked)
}

// StartMounter starts a supervisor that only mounts, in no new namespace. It has a session of its
// own, so that it can clean up after a SIGKILL to our process group.
func StartMounter() (*Supervisor, error) {
	return startProcess(role{Isolation: Shared}, forkWith(&syscall.SysProcAttr{Setsid: true}), nil, func() {})
}

// forker starts this program.
type forker func(args, env []string) (pid int, err error)

func forkWith(attributes *syscall.SysProcAttr) forker {
	return func(args, env []string) (int, error) {
		return syscall.ForkExec(proc.OwnProgram, args, &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}, Sys: attributes})
	}
}

func startProcess(r role, fork forker, inherited Descriptors, forked func()) (*Supervisor, error) {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	conn, theirs, err := rpc.Pair()
	if err != nil {
		return nil, err
	}
	s := &Supervisor{conn: conn, ended: make(chan result, 1)}
	socket := int(theirs.Fd())
	// It computes nothing, and a limit on processes counts threads. The command gets variables of its own.
	env := environ.Environ(os.Environ()).With("GOMAXPROCS", "1")
	append(Descriptors{socket}, inherited...).lend(func() {
		s.pid, err = fork([]string{"stagefs", CommandName, strconv.Itoa(socket)}, env)
	})
	_ = theirs.Close()
	if err != nil {
		conn.Close()
		return nil, err
	}
	forked()
	conn.Start(endedEvent.Handle(func(r result) { s.ended <- r }))
	if _, err := call(s, prepareCall, r); err != nil {
		s.Finish()
		return nil, err
	}
	return s, nil
}

// mountCapabilities are those that a supervisor has in a user namespace. An overlay does its own work with
// its mounter's. They have to be ambient to survive a plain user's exec.
var mountCapabilities = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID}

// Attributes starts a process in such namespaces. It is nil for Shared.
func (i Isolation) Attributes() *syscall.SysProcAttr {
	switch i {
	case MountNamespace:
		return &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	case UserNamespace:
		uid, gid := os.Geteuid(), os.Getegid()
		return &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
			AmbientCaps: mountCapabilities,
		}
	default:
		return nil
	}
}

// Adopt names one more root directory for the supervisor to remove should this process die.
func (s *Supervisor) Adopt(root string) error {
	return tell(s, adoptCall, root)
}

// Mount is mounts.Mount in the supervisor's namespaces.
func (s *Supervisor) Mount(point string, options mounts.Options) (mounts.Connection, error) {
	answer, err := call(s, mountCall, mountRequest{Point: point, Options: options})
	if err != nil {
		return mounts.Connection{}, err
	}
	if answer.Complaint != "" {
		return mounts.Connection{}, answer.Complaint
	}
	files := answer.TakeFiles()
	if len(files) == 0 {
		return mounts.Connection{}, errors.Join(fmt.Errorf("receive the mount of %s: %w", point, unix.EMFILE), s.Unmount(point))
	}
	connection := mounts.Connection{Device: files[0], Number: answer.Number}
	if len(files) > 1 {
		connection.Clone = files[1]
	}
	return connection, nil
}

// Bind is mounts.Bind in the supervisor's mount namespace, which must be its own.
func (s *Supervisor) Bind(source, point string) error {
	return tell(s, bindCall, bindRequest{Source: source, Point: point})
}

// Move takes a mount that was bound at source to point. From then on it is as one made by Mount.
func (s *Supervisor) Move(source, point string) error {
	return tell(s, moveCall, bindRequest{Source: source, Point: point})
}

// Unmount takes back a Mount or a Bind.
func (s *Supervisor) Unmount(point string) error {
	return tell(s, unmountCall, point)
}

// KeepUp readies the mounts for other supervisors' commands. It takes the place of Launch.
func (s *Supervisor) KeepUp() error {
	return tell(s, keepUpCall, rpc.Empty{})
}

// Hold has the supervisor keep the writing end of a pipe open for as long as it lives.
func (s *Supervisor) Hold(pipe *os.File) {
	_ = holdEvent.Send(context.Background(), s.conn, lifeline{rpc.Files(pipe)})
}

// Outlast has the supervisor leave the mounts up until a pipe reaches its end, should this process die.
func (s *Supervisor) Outlast(pipe *os.File) {
	_ = outlastEvent.Send(context.Background(), s.conn, lifeline{rpc.Files(pipe)})
}

// Launch starts the command. If it cannot, status is what a shell would exit with.
func (s *Supervisor) Launch(command Command) (status int, err error) {
	answer, err := launchCall.Call(context.Background(), s.conn, command)
	if err != nil {
		return s.takeOver(), ErrGone
	}
	return answer.Status, answer.err()
}

// Signal passes a signal to the command, unless it was witnessed and the command is still in
// the witness's process group.
func (s *Supervisor) Signal(number syscall.Signal, witnessed bool) {
	_ = signalEvent.Send(context.Background(), s.conn, signalRequest{Number: number, Witnessed: witnessed})
}

// Wait returns the job's exit status once all of its processes have ended, and the time at which the
// command itself did. An error says what went wrong on the way; the status holds regardless.
func (s *Supervisor) Wait() (status int, ended time.Time, err error) {
	select {
	case r := <-s.ended:
		return r.Status, r.Ended, r.err()
	case <-s.conn.Done():
	}
	if len(s.ended) > 0 { // It died only afterwards.
		r := <-s.ended
		return r.Status, r.Ended, r.err()
	}
	ended = time.Now()
	return s.takeOver(), ended, ErrGone
}

// takeOver ends the job's processes in a dead supervisor's place.
func (s *Supervisor) takeOver() (status int) {
	s.reap() // Its children are ours only once it has fully exited.
	_ = signalUntilGone(adoptedProcesses, map[int]bool{})
	return SignalStatus(unix.SIGKILL) // The kernel sent that to the command when its parent died.
}

// PID is the supervisor's process id.
func (s *Supervisor) PID() int { return s.pid }

// Died tells whether Launch or Wait found the supervisor dead.
func (s *Supervisor) Died() bool { return s.pid == 0 }

// Finish has the supervisor unmount everything, and waits until it is gone.
func (s *Supervisor) Finish() { <-s.Dismiss() }

// Dismiss is Finish with the wait left to the caller.
func (s *Supervisor) Dismiss() (gone <-chan struct{}) {
	_ = finishEvent.Send(context.Background(), s.conn, rpc.Empty{})
	s.conn.Close()
	reaped, pid := make(chan struct{}), s.pid
	s.pid = 0
	go func() {
		defer close(reaped)
		if pid != 0 {
			reap(pid)
		}
	}()
	return reaped
}

func (s *Supervisor) reap() {
	if s.pid != 0 {
		reap(s.pid)
		s.pid = 0
	}
}

// reap kills a child that does not end by itself, and then waits no longer: it may be stuck on an origin.
func reap(pid int) {
	reaped := await.AtMost(callLimit, func() {
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Wait4(pid, nil, 0, nil)
		}
	})
	if !reaped {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}

func call[Request, Reply any](s *Supervisor, method rpc.Method[Request, Reply], request Request) (Reply, error) {
	reply, err := method.CallWithin(callLimit, s.conn, request)
	switch {
	case errors.Is(err, rpc.ErrClosed):
		return reply, ErrGone
	case errors.Is(err, os.ErrDeadlineExceeded):
		return reply, fmt.Errorf("the job's supervisor has not answered the request %q in %v: %w", string(method), callLimit, err)
	}
	return reply, err
}

// tell is call for a request without a result.
func tell[Request any](s *Supervisor, method rpc.Method[Request, rpc.Empty], request Request) error {
	_, err := call(s, method, request)
	return err
}
