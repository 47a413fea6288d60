package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs"
	"stagefs/internal/await"
	"stagefs/internal/cachedir"
	"stagefs/internal/control"
)

const (
	// firstCallLimit is how long a new daemon waits for whoever started it.
	firstCallLimit = 3 * time.Second
	// saveLimit bounds the wait for the cache disk at the end. What is not saved is fetched again.
	saveLimit = 8 * time.Second
	// maxThreads allows for many mounts whose origins have all hung.
	maxThreads = 100_000
)

// ErrBusy means that another daemon has the cache directory.
var ErrBusy = errors.New("another daemon has this cache directory")

// The main thread stands for the process: /proc/self/fd shows its descriptors, and the process seems
// alive for as long as it does. So it must neither hold the lock nor get stuck on an origin.
func init() { runtime.LockOSThread() }

type daemon struct {
	spec    control.CacheSpec
	version string
	lock    *lock
	logs    *logbook
	cache   *cache.Cache
	group   fs.Group

	idle     chan struct{}
	handOver chan struct{}

	mu      sync.Mutex
	mounts  []*mount
	busy    int // mounts, and requests that may become one
	closing bool
}

// Run serves a cache directory until its last mount ends, or it is told to hand over.
func Run(spec control.CacheSpec, version string) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT)
	signal.Ignore(unix.SIGHUP, unix.SIGXFSZ)
	unix.Umask(0)
	debug.SetMaxThreads(maxThreads)

	lock, err := takeLock(spec)
	if err != nil {
		return err
	}
	listener, err := spec.Address.Listen()
	if err != nil {
		return fmt.Errorf("the daemon cannot listen: %w", err)
	}
	defer startProfile()()
	d := &daemon{
		spec: spec, version: version, lock: lock, logs: newLogbook(cachedir.LogPath(string(spec.Dir))),
		idle: make(chan struct{}), handOver: make(chan struct{}, 1), busy: 1,
	}
	defer d.logs.close()
	d.cache = cache.Open(cache.Options{
		Dir: string(spec.Dir), Limit: (*cache.Size)(spec.Size), MinFree: cache.Size(spec.MinFree),
		Log: slog.New(d.logs), Claim: lock.claim,
	})
	go keepHeapSmall(d.cache.Ready())
	go cachedir.Sweep(string(spec.Dir))
	started := sync.OnceFunc(d.leave)
	time.AfterFunc(firstCallLimit, started)
	go d.accept(listener, func(conn *control.Conn) { d.serveCache(conn, started) })

	select {
	case <-d.idle:
	case <-signals:
		d.drain()
	case <-d.handOver:
		d.drain()
	}
	_ = listener.Close()
	await.AtMost(saveLimit, d.cache.Close)
	return nil
}

// enter keeps the daemon from ending for want of mounts, until leave. It fails if that is too late.
func (d *daemon) enter() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closing {
		d.busy++
	}
	return !d.closing
}

func (d *daemon) leave() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.busy--; d.busy == 0 && !d.closing {
		d.closing = true
		close(d.idle)
	}
}

// drain brings every mount to a point where the next daemon has little to repeat.
func (d *daemon) drain() {
	await.AtMost(time.Second, d.cache.Save) // Most of the saving is done while calls are still answered.
	d.mu.Lock()
	d.closing = true
	mounts := slices.Clone(d.mounts)
	d.mu.Unlock()
	var paused sync.WaitGroup
	for _, m := range mounts {
		paused.Go(m.pause)
	}
	await.AtMost(saveLimit, paused.Wait)
}

func (d *daemon) accept(listener *net.UnixListener, serve func(*control.Conn)) {
	for {
		socket, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // Out of descriptors, most likely.
			time.Sleep(10 * time.Millisecond)
			continue
		}
		go func() {
			defer func() {
				if cause := recover(); cause != nil {
					slog.New(d.logs).Error("panic in a control request", "cause", cause, "stack", string(debug.Stack()))
				}
			}()
			if conn, err := control.NewConn(socket); err == nil {
				defer conn.Close()
				serve(conn)
			}
		}()
	}
}
