package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"stagefs/cache"
	"stagefs/internal/control"
)

const (
	// requestLimit is how long a caller has to say what it wants.
	requestLimit = 10 * time.Second
	// settleLimit bounds the wait for a large save to be synced.
	settleLimit = 10 * time.Minute
)

func refuse(conn *control.Conn, cause error) {
	_ = conn.Send(control.Message{Op: control.OpFailed, Error: cause.Error()})
}

func owns(conn *control.Conn) bool { return conn.Peer.Uid == 0 || int(conn.Peer.Uid) == os.Geteuid() }

func (d *daemon) greet(conn *control.Conn, allowed bool) bool {
	if !allowed {
		refuse(conn, errors.New("this mount belongs to another user"))
		return false
	}
	return conn.Send(control.Message{Op: control.OpHello, Hello: &control.Hello{Protocol: control.Protocol, Version: d.version}}) == nil
}

// serveCache answers one call on the cache's address. started is called once the daemon has a purpose.
func (d *daemon) serveCache(conn *control.Conn, started func()) {
	if !owns(conn) {
		d.greet(conn, false)
		return
	}
	if !d.enter() {
		return
	}
	defer d.leave()
	_ = conn.SetDeadline(time.Now().Add(requestLimit))
	if !d.greet(conn, true) {
		return
	}
	request, fds, err := conn.ReceiveFDs()
	if _ = conn.SetDeadline(time.Time{}); err != nil {
		return
	}
	if request.Op == control.OpAttach && request.Attach != nil && int(conn.Peer.Uid) == os.Geteuid() {
		started()
		d.attach(conn, request.Attach, fds)
		return
	}
	closeAll(fds)
	switch request.Op {
	case control.OpStatus:
		_ = conn.Send(control.Message{Op: control.OpDone, Status: d.status(nil)})
	case control.OpClean:
		started()
		sendTally(conn, d.cache.Clean())
	case control.OpHandOver:
		select {
		case d.handOver <- struct{}{}:
		default:
		}
		select {} // The connection's end tells the caller that the daemon is gone.
	default:
		refuse(conn, fmt.Errorf("the daemon does not know the request %q", request.Op))
	}
}

func sendTally(conn *control.Conn, done cache.Evicted) {
	_ = conn.Send(control.Message{Op: control.OpDone, Tally: &control.Tally{Files: done.Files, Bytes: done.Bytes, Skipped: done.InUse}})
}

// serveCommand answers one call on a mount's address. The user that root has mounted for may
// see and touch that mount alone.
func (m *mount) serveCommand(conn *control.Conn) {
	d, guest := m.daemon, !owns(conn)
	if !d.greet(conn, !guest || m.spec.User != nil && m.spec.User.UID == conn.Peer.Uid) {
		return
	}
	request, err := conn.Answer()
	if err != nil {
		return
	}
	if err := checkPaths(request.Paths); err != nil {
		refuse(conn, err)
		return
	}
	switch op := request.Op; {
	case op == control.OpStatus:
		_ = conn.Send(control.Message{Op: control.OpDone, Status: m.statusFor(guest, request.Paths)})
	case op == control.OpPrefetch:
		m.prefetch(conn, request)
	case op == control.OpEvict:
		var total cache.Evicted
		for _, path := range request.Paths {
			done := m.fs.Evict(string(path))
			total = cache.Evicted{Files: total.Files + done.Files, Bytes: total.Bytes + done.Bytes, InUse: total.InUse + done.InUse}
		}
		sendTally(conn, total)
	case op == control.OpSettle:
		m.fs.Settle(0) // Time for the kernel's RELEASE to arrive.
		m.fs.Settle(settleLimit)
		_ = conn.Send(control.Message{Op: control.OpDone})
	case guest:
		refuse(conn, fmt.Errorf("only root may %s here, because root made this mount. Use stagefs evict for your own files", op))
	case op == control.OpClean:
		sendTally(conn, d.cache.Clean())
	case op == control.OpEnd:
		m.endFor(conn, request.Force)
	default:
		refuse(conn, fmt.Errorf("the daemon does not know the request %q", op))
	}
}

func (m *mount) endFor(conn *control.Conn, force bool) {
	if m.daemon.enter() { // The answer must get out before the daemon ends.
		defer m.daemon.leave()
	}
	if !m.endIfUnused(force) {
		_ = conn.Send(control.Message{Op: control.OpInUse})
		return
	}
	<-m.ended
	_ = conn.Send(control.Message{Op: control.OpEnded, Mount: &m.last})
}

func checkPaths(paths []control.Path) error {
	for _, path := range paths {
		if !filepath.IsLocal(string(path)) || filepath.Clean(string(path)) != string(path) {
			return fmt.Errorf("%q is not a plain path inside the mount", path)
		}
	}
	return nil
}
