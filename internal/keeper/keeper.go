package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"stagefs/internal/cachedir"
	"stagefs/internal/control"
	"stagefs/internal/mounts"
)

const (
	daemonLimit = 5 * time.Second // for a daemon to turn up
	endLimit    = 2 * time.Minute // for it to finish a mount's saves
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

	device, origin, requests, journal *os.File
	folder                            *cachedir.Folder // nil on a failing disk
	held                              map[string]*os.File
	inForce                           control.CacheSpec // what a successor is started with
	door                              *door

	ctx     context.Context
	cancel  context.CancelFunc
	links   chan *link    // offers the live connection to the daemon, while there is one
	done    chan struct{} // closed when nothing is served any more; until then keep owns held, ended and last
	ended   bool          // the daemon has let go of the mount
	last    control.MountStatus
	closing sync.Once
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
// replaces every daemon that dies. After an error the caller unmounts, and calls Close.
func (k *Keeper) Serve(device *os.File, number string) (warnings []string, err error) {
	tryPidfds()
	k.device, k.options.Mount.Device = device, number
	if number != "" {
		if k.door, err = openDoor(k); err != nil {
			return nil, err
		}
	}
	first, err := k.attachFirst()
	if err != nil {
		return nil, err
	}
	k.done = make(chan struct{})
	go k.keep(first)
	if k.door != nil {
		go k.door.serve()
	}
	return append(k.warnings, first.warnings...), nil
}

// End tells the daemon that the mount has been unmounted, and returns its last figures once
// pending saves are done. While files are open through another namespace it fails;
// with force it cuts them off, and stops even if no daemon can be reached.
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
	late := time.After(endLimit)
	for {
		var l *link
		select {
		case l = <-k.links:
		case <-k.done:
			return nil
		case <-time.After(daemonLimit):
			return fmt.Errorf("%w for the mount of %s", control.ErrNoDaemon, k.options.Mount.Origin)
		}
		_ = l.conn.Send(control.Message{Op: control.OpEnd, Force: force}) // A failure shows as l.lost.
		inUse := l.inUse
		if force {
			inUse = nil // That would be the answer to someone else.
		}
		select {
		case <-inUse:
			return errInUse
		case <-l.lost:
		case <-late:
			return fmt.Errorf("the daemon did not finish with the mount of %s in %v", k.options.Mount.Origin, endLimit)
		}
	}
}

// Settle waits a while for the saves of closed files to reach the origin.
func (k *Keeper) Settle() error {
	return settle(mounts.Info{Device: k.options.Mount.Device, Point: string(k.options.Mount.Point)})
}

// wait returns the mount's last figures when it has ended, for whatever reason.
func (k *Keeper) wait() control.MountStatus {
	if k.done != nil {
		<-k.done
	}
	return k.last
}

// Close lets go of everything and removes the mount's folder. If the mount has not ended,
// its daemon goes on serving it and the folder stays.
func (k *Keeper) Close() {
	k.closing.Do(func() {
		k.cancel()
		k.wait()
		control.CloseAll([]*os.File{k.device, k.origin, k.requests, k.journal})
		for key := range k.held {
			k.drop(key)
		}
		switch {
		case k.folder == nil:
		case k.ended || k.done == nil:
			k.folder.Remove()
		default:
			k.folder.Release()
		}
		if k.door != nil {
			k.door.close()
		}
	})
}
