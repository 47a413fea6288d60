package keeper

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/proc"
)

// Foreground mounts, calls ready, and returns when the mount has ended. SIGTERM, SIGINT and
// SIGHUP end it at once. Given a device that another program has mounted, it serves that.
func Foreground(o Options, device *os.File, ready func(warnings []string)) error {
	defer HandOver()
	k, err := Prepare(o)
	if err != nil {
		return err
	}
	defer k.Close()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	defer signal.Stop(signals)

	var warnings []string
	if device != nil {
		k.options.Mount.Container = proc.ContainerBeside()
		warnings, err = k.Serve(mounts.Connection{Device: device})
	} else {
		warnings, err = k.mount()
	}
	if err != nil {
		return err
	}
	ready(warnings)
	return k.stay(signals, 0)
}

// mount mounts and serves, or leaves nothing mounted.
func (k *Keeper) mount() (warnings []string, err error) {
	point := string(k.options.Mount.Point)
	if err := k.checkPointIsInNoOrigin(); err != nil {
		return nil, err
	}
	defer takeTurn(point)()
	if _, found, _ := mountOn(point); found {
		return nil, mountedError(point)
	}
	device, number, err := mounts.Mount(point, k.MountOptions())
	if err != nil {
		return nil, err
	}
	warnings, err = k.Serve(mounts.Connection{Device: device, Number: number})
	if err != nil {
		_ = k.unmount()
	}
	return warnings, err
}

// takeTurn keeps the tasks of a job that all mount on one point from stacking their mounts. Each binds
// a name of its own, and goes ahead when its user has no other there. Of several that see each other,
// the first by name stays. Other users may bind such names too, and are not waited for.
func takeTurn(point string) (done func()) {
	sum := sha256.Sum256([]byte(point))
	address := rpc.Address(fmt.Sprintf("@stagefs/point/%x", sum[:12]))
	ctx, cancel := context.WithTimeout(context.Background(), turnUpLimit) // The one ahead may be stopped.
	defer cancel()
	for pauses := rpc.NewPauses(); ; {
		turn, err := address.Listen()
		if err != nil {
			return func() {}
		}
		go turn.Serve(rpc.Service{Admit: func(*rpc.Conn) error { return errors.New("a mount is being made") }})
		rival := firstRival(address, turn.Name())
		for rival > turn.Name() && pauses.Wait(ctx) {
			rival = firstRival(address, turn.Name())
		}
		if rival == "" || ctx.Err() != nil {
			return turn.Close
		}
		turn.Close()
		for pauses.Wait(ctx) && firstRival(address, "") != "" {
		}
	}
}

// firstRival returns the first name at an address that another listener of our own user has, or "".
func firstRival(address rpc.Address, own string) string {
	names, _ := address.Names()
	slices.Sort(names)
	for _, name := range names {
		if name == own {
			continue
		}
		if _, found := rpc.HolderOf(name); found {
			return name
		}
	}
	return ""
}

// stay returns when the mount has ended. After a signal it waits for grace, and then ends the mount itself.
func (k *Keeper) stay(signals <-chan os.Signal, grace time.Duration) error {
	select {
	case <-k.done:
		return k.unmountIfAborted()
	case <-signals:
	}
	if await.Closed(grace, k.done) {
		return k.unmountIfAborted()
	}
	return k.stop()
}

func (k *Keeper) stop() error {
	unmounted := k.unmount()
	if _, err := k.End(true); err != nil {
		return err
	}
	return unmounted
}

// unmountIfAborted removes a mount that ended without being unmounted here: its connection
// was aborted, or it was ended from another namespace. The keeper is closed first, so that
// a newer mount with the same place and number can be told by being alive.
func (k *Keeper) unmountIfAborted() error {
	k.Close()
	m, ok := k.tableEntry()
	if ok && stillMounted(m) && aborted(probe(m)) {
		return removeMount(m, true)
	}
	return nil
}

func (k *Keeper) unmount() error {
	if m, ok := k.tableEntry(); ok {
		return removeMount(m, true)
	}
	return nil
}

func (k *Keeper) tableEntry() (m mounts.Info, ok bool) {
	spec := k.options.Mount
	return mounts.Info{Point: string(spec.Point), Device: spec.Device}, spec.Point != "" && spec.Device != ""
}
