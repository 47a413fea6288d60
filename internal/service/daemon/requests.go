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
	"stagefs/internal/service/server"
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
	request, fds, err := conn.Greet(d.version)
	if err != nil {
		return
	}
	// Root may look into a user's cache, but a mount uses only its own user's.
	ownMount := conn.FromSameUser()
	bringsMount := request.Op == control.OpAttach || request.Op == control.OpJoin
	if bringsMount && d.spec.Visit { // Its keeper tries again, and starts a daemon with the mount's limits.
		control.CloseFDs(fds)
		d.askToHandOver()
		return
	}
	if request.Op == control.OpAttach && ownMount {
		d.hostOldMount(conn, request, fds)
		return
	}
	control.CloseFDs(fds)
	switch op := request.Op; {
	case op == control.OpJoin && ownMount && request.Attach != nil:
		d.join(conn, *request.Attach)
	case op == control.OpLedger && ownMount:
		d.cache.Serve(conn.Socket())
	case op == control.OpRelay && ownMount:
		d.hub.Serve(conn.Socket())
	case op == control.OpReport:
		_ = conn.Send(control.Message{Op: control.OpDone, Status: d.ownStatus(), Reports: d.hub.Reports()})
	case op == control.OpStatus:
		status := d.ownStatus()
		collected, _ := d.spec.Address.Collect()
		status.Mounts = collected.Mounts
		_ = conn.Send(control.Message{Op: control.OpDone, Status: status})
	case op == control.OpClean:
		d.users.Started()
		_ = conn.Send(control.Message{Op: control.OpDone, Tally: server.TallyOf(d.cache.Clean())})
	case op == control.OpContents:
		d.users.Started()
		_ = conn.Send(control.Message{Op: control.OpDone, Status: d.contents(request.Paths)})
	case op == control.OpEvict:
		d.users.Started()
		_ = conn.Send(control.Message{Op: control.OpDone, Tally: d.evict(request.Paths)})
	case op == control.OpHandOver:
		d.askToHandOver()
		select {} // The connection's end tells the caller that the daemon is gone.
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
	await.Closed(2*time.Second, d.cache.Ready())
	return &control.Status{
		Daemon: control.DaemonStatus{
			PID: os.Getpid(), Version: d.version, Goroutines: runtime.NumGoroutine(), Descriptors: len(proc.OwnDescriptors()),
		},
		Cache:  server.LedgerStatus(d.spec.Dir, d.cache.Stats()),
		Mounts: []control.MountStatus{},
	}
}
