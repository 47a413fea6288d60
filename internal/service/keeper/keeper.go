package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/logs"
)

var (
	errNoServer = errors.New("no server answers")
	errEnded    = errors.New("the mount has ended")
)

// errInUse means that files of the mount are open through another mount namespace.
var errInUse = errors.New("files are still open on the mount")

// Options describes a mount. Prepare and Serve fill in ID, Address, Device, OriginType and
// OriginInode, and make the paths absolute.
type Options struct {
	Cache control.CacheSpec `json:"cache"`
	Mount control.MountSpec `json:"mount"`
}

// Keeper is one mount's keeper.
type Keeper struct {
	options  Options
	warnings []string
	swept    <-chan struct{} // closed once what dead mounts left has been removed

	device, origin, requests, journal *os.File
	withheld                          *os.File           // see [control.FileWithheld]
	clone                             *os.File           // of the device, or nil
	mountDir                          *cachedir.MountDir // nil on a failing disk
	socket                            *keeperSocket      // nil when another program made the mount

	ctx     context.Context
	cancel  context.CancelFunc
	links   chan *rpc.Conn // offers the live connection to the server, while there is one
	done    chan struct{}  // closed when nothing is served any more
	closing sync.Once

	// Until done is closed, these belong to the reader of the server's connection, or between two
	// servers to the goroutine that runs keep.
	held  map[string]*os.File
	ended bool // the server has let go of the mount
	last  control.MountStatus

	inForce  control.CacheSpec // what the next daemon is started with
	watching sync.WaitGroup    // keepDaemon

	logs *logs.Book
	log  func() *slog.Logger // opens the log at its first use
}

// MountOptions is what to mount with.
func (k *Keeper) MountOptions() mounts.Options {
	spec := k.options.Mount
	return mounts.Options{
		Source: string(k.options.Cache.Dir), ReadOnly: spec.ReadOnly, AllowOther: spec.AllowOther,
		DefaultPermissions: spec.AllowOther && spec.User == nil && os.Geteuid() == 0,
	}
}

// Serve takes over a mounted device and returns when the mount is usable. From then on it
// replaces every server and daemon that dies. After an error the caller unmounts, and calls Close.
func (k *Keeper) Serve(connection mounts.Connection) (warnings []string, err error) {
	k.device = connection.Device
	k.clone = connection.Clone
	k.options.Mount.Device = connection.Number
	if connection.Number != "" {
		k.socket, err = k.listen()
		if err != nil {
			return nil, err
		}
	}
	first, err := k.attachFirst()
	if err != nil {
		return nil, err
	}
	warnings = k.warnings
	k.done = make(chan struct{})
	go k.keep(first)
	if k.socket != nil {
		go k.socket.serve()
	}
	return warnings, nil
}

// End tells the server that the mount has been unmounted, and returns its last figures once
// pending saves are done. While files are open through another namespace it fails;
// with force it cuts them off, and stops even if no server can be reached.
func (k *Keeper) End(force bool) (control.MountStatus, error) {
	if k.done == nil {
		return control.MountStatus{}, nil
	}
	err := k.askToEnd(force)
	if err != nil && !force {
		return control.MountStatus{}, err
	}
	k.cancel()
	return k.wait(), err
}

func (k *Keeper) askToEnd(force bool) error {
	reply, err := askOwn(k, control.End, control.EndRequest{Force: force}, endLimit)
	switch {
	case errors.Is(err, errEnded):
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("the server did not finish with the mount of %s in %v", k.options.Mount.Origin, endLimit)
	case reply.InUse:
		return errInUse
	}
	return err
}

// Info identifies the mount to those who call its server.
func (k *Keeper) Info() mounts.Info {
	return mounts.Info{Device: k.options.Mount.Device, Point: string(k.options.Mount.Point), Source: string(k.options.Cache.Dir)}
}

// wait returns the mount's last figures when it has ended, for whatever reason.
func (k *Keeper) wait() control.MountStatus {
	if k.done != nil {
		<-k.done
	}
	return k.last
}

// Close lets go of everything and removes the mount's directory. If the mount has not ended,
// its server goes on serving it and the directory stays.
func (k *Keeper) Close() {
	k.closing.Do(func() {
		k.cancel()
		k.wait()
		k.watching.Wait()
		for _, file := range []*os.File{k.device, k.clone, k.origin, k.requests, k.journal, k.withheld} {
			_ = file.Close()
		}
		for key := range k.held {
			k.drop(key)
		}
		switch {
		case k.mountDir == nil:
		case k.ended || k.done == nil:
			k.mountDir.Remove()
		default:
			k.mountDir.Release()
		}
		if k.logs != nil {
			k.logs.Close()
		}
		if k.socket != nil {
			k.socket.close()
		}
	})
}
