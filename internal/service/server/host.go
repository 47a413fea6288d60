package server

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"stagefs/cache"
	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/share"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/logs"
	"stagefs/internal/sys/process"
)

// What commands can make a server hold is bounded for the whole process. A job's user may call root's
// server, whose memory is outside that job's limit. Package rpc bounds their connections and messages.
const (
	maxPrefetches = 8         // at a time; more wait their turn
	maxPathBytes  = 256 << 20 // of all prefetches, whether they run or wait
	maxListings   = 4         // calls at a time that list what is cached or known
)

// host is what the mounts of one server share.
type host struct {
	cache   control.CacheSpec
	version string
	users   *process.Users // one for each mount
	logs    *logs.Book

	prefetches, pathBytes, listings *semaphore.Weighted

	mu     sync.Mutex
	mounts []*mount
	member *share.Member // nil until a mount shares its origin
}

func newHost(spec control.CacheSpec, version string) *host {
	return &host{
		cache: spec, version: version, users: process.NewUsers(), logs: logs.NewBook(cachedir.LogPath(string(spec.Dir))),
		prefetches: semaphore.NewWeighted(maxPrefetches), pathBytes: semaphore.NewWeighted(maxPathBytes), listings: semaphore.NewWeighted(maxListings),
	}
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
	var paused sync.WaitGroup
	for _, m := range h.served() {
		paused.Go(m.pause)
	}
	await.AtMost(saveLimit, paused.Wait)
}

func (h *host) served() []*mount {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.mounts)
}

// hardScratches are the scratches that have a ballast. All of a server's mounts are one job's.
func (h *host) hardScratches() (scratches []*cache.Scratch) {
	for _, m := range h.served() {
		if m.scratch != nil && !m.spec.SoftScratch {
			scratches = append(scratches, m.scratch)
		}
	}
	return scratches
}

// listen serves an address in the background, until stop is called.
func (h *host) listen(address rpc.Address, log *slog.Logger, admit func(*rpc.Conn) error, serve func(*rpc.Conn)) (stop func()) {
	listener, err := address.Listen()
	if err != nil {
		log.Error("status, prefetch and evict will not reach this server", "cause", err)
		return func() {}
	}
	go listener.Serve(rpc.Service{Version: h.version, Admit: admit, Serve: serve})
	return listener.Close
}

func admitOwner(conn *rpc.Conn) error {
	if !conn.FromOwner() {
		return errNotYours
	}
	return nil
}

func (h *host) serveReports(conn *rpc.Conn) {
	conn.Serve(control.Reports.Handle(func(context.Context, rpc.Empty) (reports []control.Report, _ error) {
		for _, m := range h.served() {
			reports = append(reports, m.report())
		}
		return reports, nil
	}))
}
