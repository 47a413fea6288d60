package daemon

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"stagefs/internal/base/await"
	"stagefs/internal/base/proc"
	"stagefs/internal/service/control"
)

// serve answers one call on the cache's address.
func (d *daemon) serve(conn *control.Conn) {
	if !conn.FromOwner() {
		conn.Refuse(errors.New("this cache belongs to another user"))
		return
	}
	if !d.users.Enter() {
		return
	}
	defer d.users.Leave()
	request, err := conn.Greet(d.version)
	if err != nil {
		return
	}
	// Root may look into a user's cache, but a mount uses only its own user's.
	ownMount := conn.FromSameUser()
	if request.Op == control.OpJoin && d.spec.Visit { // Its keeper tries again, and starts a daemon with the mount's limits.
		d.askToHandOver()
		return
	}
	switch op := request.Op; {
	case op == control.OpJoin && ownMount && request.Attach != nil:
		d.join(conn, *request.Attach)
	case op == control.OpLedger && ownMount:
		d.ledger.Serve(conn.Socket())
	case op == control.OpRelay && ownMount:
		d.hub.Serve(conn.Socket())
	case op == control.OpReport:
		_ = conn.Send(control.Message{Op: control.OpDone, Status: d.ownStatus(), Reports: d.hub.Reports()})
	case op == control.OpClean, op == control.OpContents, op == control.OpEvict:
		d.answerCommand(conn, request)
	default:
		conn.Refuse(fmt.Errorf("the daemon does not know the request %q", op))
	}
}

func (d *daemon) askToHandOver() {
	select {
	case d.handOver <- struct{}{}:
	default:
	}
}

func (d *daemon) ownStatus() *control.Status {
	await.Closed(2*time.Second, d.ledger.Ready())
	return &control.Status{
		Daemon: control.DaemonStatus{
			PID: os.Getpid(), Version: d.version, Goroutines: runtime.NumGoroutine(), Descriptors: len(proc.OwnDescriptors()),
		},
		Cache:  d.cacheStatus(),
		Mounts: []control.MountStatus{},
	}
}

func (d *daemon) cacheStatus() control.CacheStatus {
	state := d.ledger.State()
	return control.CacheStatus{
		Dir: d.spec.Dir, LimitBytes: state.Limit, UsedBytes: state.Used, ReservedBytes: state.Reserved,
		ScratchBytes: state.Scratch, Files: state.Files, Fills: state.Fills, Evictions: state.Evictions, Fault: state.Fault,
	}
}
