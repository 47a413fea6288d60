package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/proc"
	"stagefs/internal/sys/process"
)

// The hidden commands that must call [RunChild].
const (
	ServerCommand = "server"
	DaemonCommand = "daemon"
)

// child is a server or a daemon that this process started.
type child struct {
	command string
	cache   rpc.Address
	process *os.Process
	exited  chan struct{}
	failure error // why it gave up; set before exited is closed

	socket *rpc.Conn     // see [control.Connect] and [control.GaveUp]
	dead   chan struct{} // closed when a server's lifeline ends
}

// childArgument is what a child gets on its command line.
type childArgument struct {
	Protocol int               `json:"protocol"`
	Cache    control.CacheSpec `json:"cache"`
}

var children struct {
	sync.Mutex
	started []*child
}

// runningChild returns this process's live child of that kind, and starts one if there is none.
func runningChild(command string, spec control.CacheSpec) (*child, error) {
	children.Lock()
	defer children.Unlock()
	children.started = slices.DeleteFunc(children.started, (*child).isDead)
	for _, c := range children.started {
		if c.command == command && c.cache == spec.Address {
			return c, nil
		}
	}
	argument, err := json.Marshal(childArgument{Protocol: rpc.Protocol, Cache: spec})
	if err != nil {
		return nil, err
	}
	c := &child{command: command, cache: spec.Address, exited: make(chan struct{})}
	program := process.Command{Name: command, Argument: string(argument)}
	if command == ServerCommand {
		program.Env = process.JobVariables()
	}
	c.process, c.socket, err = program.Connect()
	if err != nil {
		return nil, fmt.Errorf("cannot start the %s: %w", command, err)
	}
	c.watch(spec)
	children.started = append(children.started, c)
	return c, nil
}

// watch looks out for the child's end. A daemon that cannot start first says why on its socket.
func (c *child) watch(spec control.CacheSpec) {
	if c.command == ServerCommand {
		c.dead = make(chan struct{})
		go c.watchLifeline()
		go c.reap(spec)
		return
	}
	go func() {
		c.socket.Serve(control.GaveUp.Handle(func(reason string) { c.failure = errors.New(reason) }))
		c.reap(spec)
	}()
}

// Started reports whether a process is a server or a daemon that this process started.
func Started(pid int) bool {
	children.Lock()
	defer children.Unlock()
	return slices.ContainsFunc(children.started, func(c *child) bool { return c.process.Pid == pid })
}

// reap waits for the child. One that was killed has not failed, and is simply replaced.
func (c *child) reap(spec control.CacheSpec) {
	state, err := c.process.Wait()
	if err == nil && c.failure == nil && state.ExitCode() > 0 {
		c.failure = fmt.Errorf("the %s stopped (%v). See %s", c.command, state, cachedir.LogPath(string(spec.Dir)))
	}
	close(c.exited)
}

// isDead is also true of a child that cannot be reaped, because a thread of it is stuck.
func (c *child) isDead() bool {
	if await.Happened(c.exited) {
		return true
	}
	state := proc.StateOf(c.process.Pid)
	return state == proc.Lingering || state == proc.Zombie
}

// gaveUp returns the reason if a dead child ended by its own failure.
func (c *child) gaveUp() error {
	if !await.Closed(lingerLimit, c.exited) {
		return nil
	}
	return c.failure
}

// awaitDeath returns when the child has been reaped, when it is dead and cannot be, or at the deadline.
func (c *child) awaitDeath(deadline time.Time) {
	for time.Now().Before(deadline) {
		if await.Closed(lingerLimit, c.exited) {
			return
		}
		if c.isDead() {
			await.Closed(lingerLimit, c.exited) // Its other threads may be just about to end.
			return
		}
	}
}

// RunChild is the main function of a server's or a daemon's process. run gets the descriptor
// that the keeper started it with.
func RunChild(argument string, run func(spec control.CacheSpec, parent *os.File) error) error {
	var given childArgument
	if err := json.Unmarshal([]byte(argument), &given); err != nil {
		return fmt.Errorf("only stagefs itself runs this command: %w", err)
	}
	if given.Protocol != rpc.Protocol {
		return errors.New("only a keeper of the same release of stagefs runs this command")
	}
	parent := process.EnterBackground()
	go cachedir.LogCrashes(string(given.Cache.Dir))
	return run(given.Cache, parent)
}

// HandOver waits for this process's server to end, and then ends any daemon that this process
// started, which a scheduler would soon kill. The keepers of other jobs start the next daemon.
// This process's own keepers must have ended.
func HandOver() {
	children.Lock()
	started := slices.Clone(children.started)
	children.Unlock()
	deadline := time.Now().Add(handOverLimit)
	for _, command := range []string{ServerCommand, DaemonCommand} {
		for _, c := range started {
			if c.command != command {
				continue
			}
			_ = c.process.Signal(unix.SIGTERM)
			_ = c.process.Signal(unix.SIGCONT)
			c.awaitDeath(deadline)
		}
	}
}

// watchLifeline closes c.dead at the end of the lifeline, which comes with a server's first message.
func (c *child) watchLifeline() {
	defer close(c.dead)
	c.socket.Serve(control.Started.Handle(func(started control.Handover) {
		// If we were out of descriptors, only the socket's end will tell.
		for _, lifeline := range started.TakeFiles() {
			_, _ = io.Copy(io.Discard, lifeline)
			_ = lifeline.Close()
			c.socket.Close()
		}
	}))
}

// connect opens a connection to a server, for one mount.
func (c *child) connect(ctx context.Context) (*rpc.Conn, error) {
	conn, theirs, err := rpc.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := control.Connect.Send(ctx, c.socket, control.Handover{Descriptors: rpc.Files(theirs)}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// final marks an error that another try is not likely to mend.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

// attachToServer makes one try at giving the mount to this process's server. It waits for as
// long as that server lives: a second offer to one that was only slow would be served twice.
func (k *Keeper) attachToServer(ctx context.Context, resume bool) (*rpc.Conn, error) {
	server, err := runningChild(ServerCommand, k.options.Cache)
	if err != nil {
		return nil, final{err}
	}
	conn, err := server.connect(ctx)
	if err == nil {
		conn, err = k.attach(ctx, conn, resume, server.dead)
	}
	if err == nil || errors.As(err, new(final)) {
		return conn, err
	}
	select {
	case <-server.dead:
		if failure := server.gaveUp(); failure != nil {
			return nil, final{failure}
		}
	case <-time.After(lingerLimit): // It had no mounts, and is just ending.
	}
	return nil, fmt.Errorf("the server ended while it was taking the mount: %w", err)
}
