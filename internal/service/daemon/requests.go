package daemon

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/proc"
)

func admit(conn *rpc.Conn) error {
	if !conn.FromOwner() {
		return errors.New("this cache belongs to another user")
	}
	return nil
}

// serve answers one caller, for whom the daemon stays alive.
func (d *daemon) serve(conn *rpc.Conn) {
	if !d.users.Enter() {
		return
	}
	defer d.users.Leave()
	handlers := []rpc.Handler{
		control.Inspect.Handle(d.inspect),
		command(d, control.Clean, d.clean),
		command(d, control.GiveWay, d.giveWay),
		command(d, control.Evict, d.evict),
		command(d, control.CachedUnder, d.cachedUnder),
		command(d, control.CachedByOrigin, d.byOrigin),
	}
	// Root may look into a user's cache, but a mount uses only its own user's.
	if conn.FromSameUser() {
		handlers = slices.Concat(d.ledger.Handlers(conn), d.hub.Handlers(conn), d.keeperHandlers(conn), handlers)
	}
	conn.Serve(handlers...)
}

func (d *daemon) askToHandOver() {
	select {
	case d.handOver <- struct{}{}:
	default:
	}
}

func (d *daemon) inspect(context.Context, rpc.Empty) (control.Inspection, error) {
	await.Closed(2*diskPatience, d.ledger.Ready())
	process := control.DaemonStatus{
		PID: os.Getpid(), Version: d.version, Goroutines: runtime.NumGoroutine(), Descriptors: len(proc.OwnDescriptors()),
	}
	return control.Inspection{Daemon: process, Cache: d.cacheStatus(), Trees: d.trees(), Remembered: d.hub.Reports()}, nil
}

func (d *daemon) cacheStatus() control.CacheStatus {
	state := d.ledger.State()
	return control.CacheStatus{
		Dir: d.spec.Dir, LimitBytes: state.Limit, UsedBytes: state.Used, ReservedBytes: state.Reserved,
		ScratchBytes: state.Scratch, Files: state.Files, Fills: state.Fills, Evictions: state.Evictions, Fault: state.Fault,
	}
}
