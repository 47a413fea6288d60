package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"stagefs/cache"
	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/daemon/relay"
	"stagefs/internal/service/siblings"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/logs"
	"stagefs/internal/sys/process"
)

const (
	// firstCallLimit is how long a new daemon waits for whoever started it.
	firstCallLimit = 3 * time.Second
	// suspensionLimit is how long a suspended daemon lasts. Keepers end it sooner, but only if they
	// share its PID namespace. It is far longer than a busy node keeps a process waiting.
	suspensionLimit = 10 * firstCallLimit
	// diskPatience is how long the daemon waits for its disk where it can go on without an answer.
	diskPatience = time.Second
	// diskLimit is how long a command waits for the index to be read, and how long the daemon's end
	// waits for it to be saved. What is not saved is fetched again.
	diskLimit = 8 * diskPatience
)

// ErrBusy means that another daemon has the cache directory.
var ErrBusy = errors.New("another daemon has this cache directory")

type daemon struct {
	spec     control.CacheSpec
	version  string
	lock     *lock
	logs     *logs.Book
	ledger   *cache.Ledger
	hub      relay.Hub
	users    *process.Users // the open connections
	handOver chan struct{}
	noting   sync.Mutex // one change to the list of origins at a time
}

// Run owns a cache directory until its last mount ends, or it is told to hand over.
func Run(spec control.CacheSpec, version string) error {
	signals := process.BeginService()
	lock, err := takeLock(spec)
	if err != nil {
		return err
	}
	listener, err := spec.Address.Listen()
	if err != nil {
		return fmt.Errorf("the daemon cannot listen: %w", err)
	}
	defer process.StartProfile("")()
	d := newDaemon(spec, version, lock)
	defer d.logs.Close()
	if err := process.DieIfSuspended(suspensionLimit); err != nil {
		slog.New(d.logs).Debug("this daemon will not end by itself if it is suspended", "cause", err)
	}
	go process.KeepQuietHeapSmall(d.ledger.Ready())
	time.AfterFunc(firstCallLimit, d.users.Started)
	go listener.Serve(rpc.Service{Version: version, Admit: admit, Serve: d.serve})

	select {
	case <-d.users.None():
	case <-signals:
		d.drain()
	case <-d.handOver:
		d.drain()
	}
	listener.Close()
	await.AtMost(diskLimit, d.ledger.Close)
	return nil
}

func newDaemon(spec control.CacheSpec, version string, lock *lock) *daemon {
	d := &daemon{
		spec: spec, version: version, lock: lock, logs: logs.NewBook(cachedir.LogPath(string(spec.Dir))),
		users: process.NewUsers(), handOver: make(chan struct{}, 1),
	}
	log := slog.New(d.logs)
	d.ledger = cache.OpenLedger(cache.LedgerOptions{
		Dir: string(spec.Dir), Limit: (*cache.Size)(spec.Size), Open: spec.OpenBytes, MinFree: cache.Size(spec.MinFree),
		Log: log, Claim: lock.acquire, Siblings: siblings.NewDisk(string(spec.Dir), log),
	})
	return d
}

// drain does most of the saving while calls are still answered, and then takes no new ones.
func (d *daemon) drain() {
	await.AtMost(diskPatience, d.ledger.Save)
	d.users.Close()
}
