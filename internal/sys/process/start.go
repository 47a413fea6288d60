package process

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/sys/proc"
)

// parentFD is the one descriptor that a background process gets from its parent.
const parentFD = 3

// Command is one of this program's hidden commands, to run in the background. It owes nothing to
// the shell that starts it: it has its own session, no terminal, no working directory, and next
// to no environment.
type Command struct {
	Name, Argument string
	Env            []string // beyond the few variables that every such process gets
	Parent         *os.File // what [EnterBackground] returns in the new process
}

// starter forks from a private thread, so that no child gets a copy of an origin's descriptor. Closing
// that copy could hang, and on NFS it could use up a write error that the writer has yet to see.
type starter struct {
	thread       *proc.PrivateThread
	ours, theirs int // a socket pair that lends the thread a descriptor
}

var theStarter = sync.OnceValues(func() (*starter, error) {
	// Go's first use of a pidfd tries it out on a child that closes all our descriptors.
	if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = self.Release()
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &starter{thread: newThread(pair[1]), ours: pair[0], theirs: pair[1]}, nil
})

// PrepareToStart must be called before the process holds any open file of an origin.
func PrepareToStart() error {
	if _, err := theStarter(); err != nil {
		return fmt.Errorf("cannot start processes: %w", err)
	}
	return nil
}

// Start starts the command from the very file that is running, even if an upgrade has replaced
// that file since. The caller must wait for the process.
func (c Command) Start() (*os.Process, error) {
	s, err := theStarter()
	if err != nil {
		return nil, err
	}
	return s.start(c)
}

// Connect is Start with one end of a new connection as the Parent. It returns the other end.
func (c Command) Connect() (started *os.Process, conn *rpc.Conn, err error) {
	conn, c.Parent, err = rpc.Pair()
	if err != nil {
		return nil, nil, err
	}
	defer c.Parent.Close()
	started, err = c.Start()
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return started, conn, nil
}

var starting sync.Mutex // one descriptor is in the starter's socket at a time

func (s *starter) start(c Command) (*os.Process, error) {
	starting.Lock()
	defer starting.Unlock()
	defer runtime.KeepAlive(c.Parent)
	if err := unix.Sendmsg(s.ours, []byte{0}, unix.UnixRights(int(c.Parent.Fd())), nil, 0); err != nil {
		return nil, err
	}
	var pid int
	err := s.thread.Do(func() (err error) {
		pid, err = s.fork(c)
		return err
	})
	if err != nil {
		return nil, err
	}
	return os.FindProcess(pid)
}

// fork runs on the starter's thread.
func (s *starter) fork(c Command) (pid int, err error) {
	parent, err := rpc.ReceiveDescriptor(s.theirs)
	if err != nil {
		return 0, err
	}
	defer unix.Close(parent)
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(null)
	return syscall.ForkExec(proc.OwnProgram, []string{"stagefs", c.Name, c.Argument}, &syscall.ProcAttr{
		Dir:   "/",
		Env:   append(inheritedVariables(), c.Env...),
		Files: []uintptr{uintptr(null), uintptr(null), uintptr(null), parentFD: uintptr(parent)},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
}

func inheritedVariables() (variables []string) {
	for _, name := range []string{"GORACE", "GOCOVERDIR", "GODEBUG", profileVariable} {
		if value, ok := os.LookupEnv(name); ok {
			variables = append(variables, name+"="+value)
		}
	}
	return variables
}
