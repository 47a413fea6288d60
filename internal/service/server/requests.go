package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
)

var errNotYours = errors.New("this mount belongs to another user")

// admit lets in the server's own user, root, and the user that root has mounted for. That one is a
// guest, who may see and touch this mount alone.
func (m *mount) admit(conn *rpc.Conn) error {
	mountedFor := m.spec.User != nil && m.spec.User.UID == conn.Peer.Uid
	if !conn.FromOwner() && !mountedFor {
		return errNotYours
	}
	return nil
}

func (m *mount) serveCommand(conn *rpc.Conn) {
	p := &prefetch{mount: m, conn: conn}
	defer p.dropPaths()
	conn.Serve(append(m.handlers(conn), control.AddPaths.Handle(p.addPaths), control.Prefetch.Handle(p.run))...)
}

// handlers answer the calls that a command and the keeper may both make.
func (m *mount) handlers(conn *rpc.Conn) []rpc.Handler {
	guest := !conn.FromOwner()
	return []rpc.Handler{
		control.Describe.Handle(func(context.Context, rpc.Empty) (control.Description, error) {
			return control.Description{Report: m.report(), CacheDir: m.host.cache.Dir, Address: m.host.cache.Address, Guest: guest}, nil
		}),
		control.Inspect.Handle(m.inspectDaemon),
		control.CachedUnder.Handle(m.cachedUnder),
		control.Evict.Handle(m.evict),
		act(control.Settle, func(rpc.Empty) { m.fs.Settle(settleLimit) }),
		act(control.JobSignalled, func(at time.Time) { m.fs.JobSignalled(at) }),
		act(control.JobEnded, func(job control.JobOutcome) { m.fs.JobEnded(job.At, job.Succeeded) }),
		act(control.HideRights, func(rpc.Empty) { m.fs.HideRights() }),
		control.Distrust.Handle(m.distrust),
		control.End.HandleInOrder(func(request control.EndRequest, r rpc.Responder[control.EndReply]) {
			go m.answerEnd(request, r, guest)
		}),
	}
}

// act handles a call that has no result and cannot fail.
func act[Request any](method rpc.Method[Request, rpc.Empty], work func(Request)) rpc.Handler {
	return method.Handle(func(_ context.Context, request Request) (rpc.Empty, error) {
		work(request)
		return rpc.Empty{}, nil
	})
}

// inspectDaemon leaves out what the daemon remembers of other mounts. A daemon that does not answer
// shows as the cache's fault.
func (m *mount) inspectDaemon(ctx context.Context, _ rpc.Empty) (control.Inspection, error) {
	cache := m.host.cache
	inspection, err := control.InspectDaemon(ctx, cache.Address, func() bool { return true }, uint32(os.Geteuid()))
	status := control.Status{Daemon: inspection.Daemon, Cache: inspection.Cache}
	if err != nil {
		status.LackDaemon(cache.Dir, err)
	}
	return control.Inspection{Daemon: status.Daemon, Cache: status.Cache}, nil
}

func (m *mount) cachedUnder(ctx context.Context, path control.Path) (control.PathStatus, error) {
	status := control.PathStatus{Path: control.Path(filepath.Join(string(m.spec.Point), string(path)))}
	if err := checkPath(string(path)); err != nil {
		return status, err
	}
	if err := m.host.listings.Acquire(ctx, 1); err != nil {
		return status, err
	}
	defer m.host.listings.Release(1)
	for found := range m.fs.Copies(string(path)) {
		status.Add(found.Files, found.Bytes, found.Pinned)
	}
	return status, nil
}

func (m *mount) evict(ctx context.Context, paths control.PathList) (sum control.Tally, err error) {
	if err := m.host.listings.Acquire(ctx, 1); err != nil {
		return sum, err
	}
	defer m.host.listings.Release(1)
	for path := range paths.All() {
		if err := checkPath(path); err != nil {
			return sum, err
		}
	}
	evicted := m.fs.Evict(slices.Collect(paths.All()))
	return control.Tally{Files: evicted.Files, Bytes: evicted.Bytes, Skipped: evicted.InUse}, nil
}

func (m *mount) distrust(ctx context.Context, _ rpc.Empty) (rpc.Empty, error) {
	err := m.host.listings.Acquire(ctx, 1)
	if err == nil {
		defer m.host.listings.Release(1)
		m.fs.Distrust()
	}
	return rpc.Empty{}, err
}

func (m *mount) answerEnd(request control.EndRequest, r rpc.Responder[control.EndReply], guest bool) {
	if guest {
		r.Refuse(errors.New("only root may end this mount, because root made it. Use stagefs evict for your own files"))
		return
	}
	if m.host.users.Enter() { // The answer must get out before the process ends.
		defer m.host.users.Leave()
	}
	ended := m.endIfUnused(request.Force)
	if ended {
		<-m.ended
	}
	r.Reply(control.EndReply{InUse: !ended})
}

func checkPath(path string) error {
	if !filepath.IsLocal(path) || filepath.Clean(path) != path {
		return fmt.Errorf("%q is not a plain path inside the mount", path)
	}
	return nil
}
