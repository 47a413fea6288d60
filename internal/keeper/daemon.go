package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"stagefs/internal/cachedir"
	"stagefs/internal/control"
)

// DaemonCommand is the hidden command that must call [RunDaemon].
const DaemonCommand = "daemon"

const handOverLimit = 10 * time.Second

// child is a daemon that this process started.
type child struct {
	pid     int
	address control.Address
	exited  chan struct{}
	failure error // why it could not start; set before exited is closed
}

var children struct {
	sync.Mutex
	started []*child
}

// ended says whether the daemon is dead, and why if it could not start.
func (c *child) ended() (bool, error) {
	if zombie, _ := isZombie(c.pid); zombie { // With a thread stuck on the origin, it stays one.
		select {
		case <-c.exited:
		case <-time.After(50 * time.Millisecond):
			return true, nil
		}
	}
	select {
	case <-c.exited:
		return true, c.failure
	default:
		return false, nil
	}
}

func (c *child) reaped() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

func startDaemon(spec control.CacheSpec, own bool) (*child, error) {
	argument, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	report, theirs, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("cannot start the daemon: %w", err)
	}
	var command *exec.Cmd
	err = withOriginFiles(theirs, func(extra []*os.File) (err error) {
		command, err = startSelf(own, func(program string) *exec.Cmd {
			command := background(program, DaemonCommand, string(argument))
			command.ExtraFiles = extra
			return command
		})
		return err
	})
	_ = theirs.Close()
	if err != nil {
		_ = report.Close()
		return nil, fmt.Errorf("cannot start the daemon: %w", err)
	}
	c := &child{pid: command.Process.Pid, address: spec.Address, exited: make(chan struct{})}
	go func() {
		defer close(c.exited)
		defer report.Close()
		said, _ := io.ReadAll(io.LimitReader(report, 4096))
		if err := command.Wait(); len(said) > 0 {
			c.failure = errors.New(string(said))
		} else if command.ProcessState.ExitCode() > 0 { // One that was killed is simply replaced.
			c.failure = fmt.Errorf("the daemon stopped (%w). See %s", err, cachedir.LogPath(string(spec.Dir)))
		}
	}()
	children.Lock()
	defer children.Unlock()
	children.started = append(slices.DeleteFunc(children.started, (*child).reaped), c)
	return c, nil
}

// RunDaemon is the main function of a daemon's process. run returns nil if another daemon
// has the cache; its error goes to the keeper that started this one.
func RunDaemon(argument string, run func(control.CacheSpec) error) error {
	var spec control.CacheSpec
	if err := json.Unmarshal([]byte(argument), &spec); err != nil {
		return fmt.Errorf("only stagefs itself starts a daemon: %w", err)
	}
	report := enterBackground()
	go cachedir.LogCrashes(string(spec.Dir))
	err := run(spec)
	if err != nil {
		_, _ = report.WriteString(err.Error())
	}
	_ = report.Close()
	return err
}

// HandOver ends the daemons that this process started, which a scheduler would soon kill,
// and waits until they are gone. Keepers of other mounts start their own in good order.
// This process's own keepers must have ended.
func HandOver() {
	children.Lock()
	started := slices.Clone(children.started)
	children.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), handOverLimit)
	defer cancel()
	for _, c := range started {
		for asked := false; ctx.Err() == nil; {
			if ended, _ := c.ended(); ended {
				break
			}
			asked = asked || c.askToHandOver(ctx)
			select {
			case <-c.exited:
			case <-time.After(10 * time.Millisecond):
			}
		}
	}
}

func (c *child) askToHandOver(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	go func() {
		select {
		case <-c.exited:
			cancel()
		case <-ctx.Done():
		}
	}()
	conn, err := c.address.Dial(ctx, uint32(os.Geteuid()))
	if err != nil {
		return false
	}
	defer conn.Close()
	return int(conn.Peer.Pid) == c.pid && conn.Send(control.Message{Op: control.OpHandOver}) == nil
}
