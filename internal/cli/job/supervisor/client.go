package supervisor

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/base/proc"
	"stagefs/internal/service/mounts"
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

// Supervisor is run's handle on a supervisor process. Signal may be called during Wait;
// otherwise one goroutine uses it at a time.
type Supervisor struct {
	pid  int
	link *link
}

// Start starts a supervisor, which will pass the inherited descriptors on to the command.
// This process becomes a subreaper, to inherit the job's processes if the supervisor dies.
func Start(isolation Isolation, inherited Descriptors) (*Supervisor, error) {
	return startProcess(isolation, isolation.Attributes(), inherited)
}

// StartMounter starts a supervisor that only mounts, in no new namespace. It has a session of its
// own, so that it can clean up after a SIGKILL to our process group.
func StartMounter() (*Supervisor, error) {
	return startProcess(Shared, &syscall.SysProcAttr{Setsid: true}, nil)
}

func startProcess(isolation Isolation, attributes *syscall.SysProcAttr, inherited Descriptors) (*Supervisor, error) {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	link, err := newLink(pair[0])
	if err != nil {
		return nil, errors.Join(err, unix.Close(pair[1]))
	}
	args := []string{"stagefs", CommandName, strconv.Itoa(pair[1]), strconv.Itoa(int(isolation))}
	var pid int
	passed := append(Descriptors{pair[1]}, inherited...)
	passed.lend(func() {
		pid, err = syscall.ForkExec(proc.OwnProgram, args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: attributes})
	})
	_ = unix.Close(pair[1])
	if err != nil {
		return nil, errors.Join(err, link.socket.Close())
	}
	s := &Supervisor{pid: pid, link: link}
	if _, err := s.receive(); err != nil {
		s.Finish()
		return nil, err
	}
	return s, nil
}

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
			AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN}, // Only an ambient capability survives a plain user's exec.
		}
	default:
		return nil
	}
}

// Adopt names a root directory for the supervisor to remove should this process die.
func (s *Supervisor) Adopt(root string) error {
	_, err := s.call(request{Adopt: root})
	return err
}

// Mount is mounts.Mount in the supervisor's namespaces.
func (s *Supervisor) Mount(point string, options mounts.Options) (mounts.Connection, error) {
	answer, err := s.call(request{Mount: &mountRequest{Point: point, Options: options}})
	if err != nil {
		return mounts.Connection{}, err
	}
	files := s.link.incoming
	s.link.incoming = nil
	if len(files) == 0 {
		return mounts.Connection{}, errors.Join(fmt.Errorf("receive the mount of %s: %w", point, unix.EMFILE), s.Unmount(point))
	}
	connection := mounts.Connection{Device: files[0], Number: answer.Device}
	if len(files) > 1 {
		connection.Clone = files[1]
	}
	return connection, nil
}

// Bind is mounts.Bind in the supervisor's mount namespace, which must be its own.
func (s *Supervisor) Bind(source, point string) error {
	_, err := s.call(request{Bind: &bindRequest{Source: source, Point: point}})
	return err
}

// Move takes a mount that was bound at source to point. From then on it is as one made by Mount.
func (s *Supervisor) Move(source, point string) error {
	_, err := s.call(request{Move: &bindRequest{Source: source, Point: point}})
	return err
}

// Unmount takes back a Mount.
func (s *Supervisor) Unmount(point string) error {
	_, err := s.call(request{Unmount: point})
	return err
}

// Launch starts the command. If it cannot, status is what a shell would exit with.
func (s *Supervisor) Launch(command Command) (status int, err error) {
	answer, err := s.call(request{Launch: &command})
	if errors.Is(err, ErrGone) {
		return s.takeOver(), err
	}
	return answer.Status, err
}

// Signal passes a signal to the command, unless it was witnessed and the command is still in
// the witness's process group.
func (s *Supervisor) Signal(number syscall.Signal, witnessed bool) {
	_ = s.link.encoder.Encode(request{Signal: &signalRequest{Number: number, Witnessed: witnessed}})
}

// Wait returns the job's exit status once all of its processes have ended, and the time at which the
// command itself did. An error says what went wrong on the way; the status holds regardless.
func (s *Supervisor) Wait() (status int, ended time.Time, err error) {
	answer, err := s.receive()
	if errors.Is(err, ErrGone) {
		ended = time.Now()
		return s.takeOver(), ended, err
	}
	return answer.Status, answer.Ended, err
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
func (s *Supervisor) Finish() {
	_ = s.link.encoder.Encode(request{Finish: true})
	_ = s.link.socket.Close()
	s.reap()
}

func (s *Supervisor) reap() {
	for s.pid != 0 {
		_, err := unix.Wait4(s.pid, nil, 0, nil)
		if !errors.Is(err, unix.EINTR) {
			s.pid = 0
		}
	}
}

func (s *Supervisor) call(r request) (reply, error) {
	if s.link.encoder.Encode(r) != nil {
		return reply{}, ErrGone
	}
	return s.receive()
}

func (s *Supervisor) receive() (reply, error) {
	var answer reply
	if s.link.decoder.Decode(&answer) != nil {
		return reply{}, ErrGone
	}
	if answer.Refused {
		return answer, mounts.Complaint(answer.Error)
	}
	if answer.Error != "" {
		return answer, errors.New(answer.Error)
	}
	return answer, nil
}
