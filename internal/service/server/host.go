package server

import (
	"context"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"stagefs/internal/base/await"
	"stagefs/internal/base/logs"
	"stagefs/internal/service/control"
	"stagefs/internal/service/process"
	"stagefs/internal/service/share"
)

// saveLimit bounds a wait for the cache disk. What is not saved is fetched again.
const saveLimit = 8 * time.Second

// host is what the mounts of one server share.
type host struct {
	cache    control.CacheSpec
	version  string
	lifeline *os.File       // see [process.NewLifeline]
	users    *process.Users // one for each mount
	logs     *logs.Book

	mu     sync.Mutex
	mounts []*mount
	member *share.Member // nil until a mount shares its origin
}

func (h *host) add(m *mount) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mounts = append(h.mounts, m)
}

func (h *host) remove(m *mount) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mounts = slices.DeleteFunc(h.mounts, func(other *mount) bool { return other == m })
}

// pause brings every mount to a point where the next server has little to repeat. The process
// must exit afterwards.
func (h *host) pause() {
	h.users.Close()
	h.mu.Lock()
	mounts := slices.Clone(h.mounts)
	h.mu.Unlock()
	var paused sync.WaitGroup
	for _, m := range mounts {
		paused.Go(m.pause)
	}
	await.AtMost(saveLimit, paused.Wait)
}

// dialer returns a way to reach one of the daemon's services. It waits for a daemon to appear,
// since the mount's keeper starts one whenever there is none.
func (h *host) dialer(service control.Op) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := h.cache.Address.Await(ctx)
		if err != nil {
			return nil, err
		}
		err = conn.Send(control.Message{Op: service})
		if err != nil {
			_ = conn.Close()
			return nil, err
		}
		return conn.Socket(), nil
	}
}
