package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// QuickOpen opens a file whose whole copy is trusted. With its close, that is all that a warm
// read of a small file asks of the daemon.
func (h handler) QuickOpen(in *fuse.OpenIn, out *fuse.OpenOut) (done bool) {
	c := h.self()
	if h.frozen || h.config.TTL == 0 || in.Flags&(unix.O_ACCMODE|unix.O_TRUNC) != 0 || h.config.AllowOther && in.Uid != c.uid {
		return false
	}
	h.locked(func() {
		n := h.nodes.Get(in.NodeId)
		done = n != nil && n.flags&(named|claimed) == named && len(h.retrying) == 0 && h.fresh(n) &&
			h.cacheReady() && h.hasCopy(n, c.uid) && h.mayJoin(n)
		if done {
			h.addReader(&handle{id: in.Unique, node: n, flags: in.Flags, as: c.As}, origin.Opened{}, out)
		}
	})
	return done
}

func (m *Mount) cacheReady() bool {
	select {
	case <-m.config.Cache.Ready():
		return true
	default:
		return false
	}
}

// QuickRelease closes a reader that has nothing open on the origin.
func (h handler) QuickRelease(in *fuse.ReleaseIn) (done bool) {
	h.locked(func() {
		closed := h.handles[in.Fh]
		done = closed != nil && closed.node.is(named) && closed.node.file.opened() == nil && len(closed.node.file.locks) == 0
		if done {
			h.closeHandle(closed)
		}
	})
	return done
}
