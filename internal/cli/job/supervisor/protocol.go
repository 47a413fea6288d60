package supervisor

import (
	"syscall"
	"time"

	"stagefs/internal/cli/job/environ"
	"stagefs/internal/rpc"
	"stagefs/internal/service/mounts"
)

// What run says to its supervisor. Each is described at the method of [Supervisor] that sends it.
const (
	prepareCall = rpc.Method[role, rpc.Empty]("prepare")
	adoptCall   = rpc.Method[string, rpc.Empty]("adopt")
	mountCall   = rpc.Method[mountRequest, mountReply]("mount")
	bindCall    = rpc.Method[bindRequest, rpc.Empty]("bind")
	moveCall    = rpc.Method[bindRequest, rpc.Empty]("move")
	borrowCall  = rpc.Method[borrowRequest, rpc.Empty]("borrow")
	treeCall    = rpc.Method[treeRequest, rpc.Empty]("tree")
	tryBindCall = rpc.Method[rpc.Empty, rpc.Empty]("try a bind")
	overlayCall = rpc.Method[overlayRequest, rpc.Empty]("overlay")
	copiesCall  = rpc.Method[copiesRequest, rpc.Empty]("copies")
	unmountCall = rpc.Method[string, rpc.Empty]("unmount")
	keepUpCall  = rpc.Method[rpc.Empty, rpc.Empty]("keep up")
	launchCall  = rpc.Method[Command, result]("launch")

	holdEvent    = rpc.Event[lifeline]("hold")
	outlastEvent = rpc.Event[lifeline]("outlast")
	signalEvent  = rpc.Event[signalRequest]("signal")
	finishEvent  = rpc.Event[rpc.Empty]("finish")
)

// endedEvent tells run that the command and its leftovers have ended.
const endedEvent = rpc.Event[result]("ended")

// role says where a supervisor has been started.
type role struct {
	Isolation Isolation
	Guest     bool // its mount namespace is another supervisor's, and outlasts it
}

type mountRequest struct {
	Point   string
	Options mounts.Options
}

// mountReply brings the device, and any clone of it.
type mountReply struct {
	rpc.Descriptors
	Number    string
	Complaint mounts.Complaint // fusermount3's refusal, in which case nothing is mounted
}

type bindRequest struct{ Source, Point string }

// lifeline brings one end of a pipe that nothing is written to.
type lifeline struct{ rpc.Descriptors }

type signalRequest struct {
	Number    syscall.Signal
	Witnessed bool
}

// Command is what the supervisor starts.
type Command struct {
	Args []string
	Env  environ.Environ
	Dir  string // entered anew once the mounts are up; empty to stay
	// Scratch is a directory whose files end with the job, and Outputs one whose files outlive it. Either may be empty.
	Scratch, Outputs string
}

// result is an exit status, and what went wrong on the way to it.
type result struct {
	Status  int
	Problem string
	Ended   time.Time // when the command itself exited
}

func resultOf(status int, problem error) result {
	if problem == nil {
		return result{Status: status}
	}
	return result{Status: status, Problem: problem.Error()}
}

func (r result) err() error {
	if r.Problem == "" {
		return nil
	}
	return rpc.Refusal(r.Problem)
}
