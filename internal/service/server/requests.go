package server

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"stagefs/internal/service/control"
)

// settleLimit bounds the wait for a large save to be synced.
const settleLimit = 10 * time.Minute

// readRequest greets a caller who is allowed, and refuses any other.
func (m *mount) readRequest(conn *control.Conn, allowed bool) (request control.Message, ok bool) {
	if !allowed {
		conn.Refuse(errors.New("this mount belongs to another user"))
		return request, false
	}
	request, err := conn.Greet(m.host.version)
	return request, err == nil
}

// serveReport answers one call on the address of the cache's mounts.
func (m *mount) serveReport(conn *control.Conn) {
	_, ok := m.readRequest(conn, conn.FromOwner())
	if ok {
		_ = conn.Send(control.Message{Op: control.OpDone, Reports: []control.Report{m.report()}})
	}
}

// serveCommand answers one call on a mount's address. The user that root has mounted for is a
// guest, who may see and touch that mount alone.
func (m *mount) serveCommand(conn *control.Conn) {
	guest := !conn.FromOwner()
	mountedFor := m.spec.User != nil && m.spec.User.UID == conn.Peer.Uid
	request, ok := m.readRequest(conn, !guest || mountedFor)
	if !ok {
		return
	}
	if err := checkPaths(request.Paths); err != nil {
		conn.Refuse(err)
		return
	}
	done := control.Message{Op: control.OpDone}
	switch op := request.Op; {
	case op == control.OpStatus:
		done.Status = m.cacheStatus(guest || request.Only, request.Paths)
	case op == control.OpReport:
		done.Reports = []control.Report{m.report()}
	case op == control.OpPrefetch:
		m.prefetch(conn, request)
		return
	case op == control.OpEvict:
		done.Tally = m.evict(request.Paths)
	case op == control.OpSettle:
		m.fs.Settle(settleLimit)
	case op == control.OpSignalled:
		m.fs.JobSignalled(request.At)
	case op == control.OpJobSucceeded || op == control.OpJobFailed:
		m.fs.JobEnded(request.At, op == control.OpJobSucceeded)
	case op == control.OpHideRights:
		m.fs.HideRights()
	case guest:
		conn.Refuse(fmt.Errorf("only root may %s here, because root made this mount. Use stagefs evict for your own files", op))
		return
	case op == control.OpEnd:
		m.endFor(conn, request.Force)
		return
	default:
		conn.Refuse(fmt.Errorf("the server does not know the request %q", op))
		return
	}
	_ = conn.Send(done)
}

func (m *mount) evict(paths []control.Path) *control.Tally {
	var sum control.Tally
	for _, path := range paths {
		evicted := m.fs.Evict(string(path))
		sum.Files += evicted.Files
		sum.Bytes += evicted.Bytes
		sum.Skipped += evicted.InUse
	}
	return &sum
}

func (m *mount) endFor(conn *control.Conn, force bool) {
	if m.host.users.Enter() { // The answer must get out before the process ends.
		defer m.host.users.Leave()
	}
	ended := m.endIfUnused(force)
	if !ended {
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
