package server

import (
	"context"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"stagefs/cache"
	"stagefs/internal/base/await"
	"stagefs/internal/base/logs"
	"stagefs/internal/service/control"
	"stagefs/internal/service/process"
	"stagefs/internal/service/share"
)

// saveLimit bounds a wait for the cache disk. What is not saved is fetched again.
const saveLimit = 8 * time.Second

// Host serves mounts in this process.
type Host struct {
	Cache    control.CacheSpec
	Version  string
	Lifeline *os.File       // see [process.NewLifeline]
	Users    *process.Users // the caller of Attach is one
	Logs     *logs.Book
	Ledger   *cache.Cache // the daemon's own cache; nil in any other process

	mu     sync.Mutex
	mounts []*mount
	member *share.Member // nil until a mount shares its origin
}

func (h *Host) add(m *mount) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mounts = append(h.mounts, m)
}

func (h *Host) remove(m *mount) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mounts = slices.DeleteFunc(h.mounts, func(other *mount) bool { return other == m })
}

// Pause brings every mount to a point where the next server has little to repeat. The process
// must exit afterwards.
func (h *Host) Pause() {
	h.Users.Close()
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
func (h *Host) dialer(service control.Op) func(context.Context) (*net.UnixConn, error) {
	return func(ctx context.Context) (*net.UnixConn, error) {
		conn, err := h.Cache.Address.Await(ctx)
		if err != nil {
			return nil, err
		}
		if !conn.Hello.Servers {
			_ = conn.Close()
			return nil, control.ErrOldDaemon
		}
		err = conn.Send(control.Message{Op: service})
		if err != nil {
			_ = conn.Close()
			return nil, err
		}
		return conn.Socket(), nil
	}
}
