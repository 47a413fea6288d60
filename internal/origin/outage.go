package origin

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stagefs/internal/descriptor"
)

var errSilent = errors.New("no answer")

type outage struct {
	cause error
	start time.Time
}

// probe is one statfs, which no client answers from its cache.
type probe struct {
	done  chan struct{}
	start time.Time
}

// Down returns the cause of the present outage, or nil.
func (o *Origin) Down() error {
	if now := o.outage.Load(); now != nil {
		return now.cause
	}
	return nil
}

// Outages counts the outages so far.
func (o *Origin) Outages() int64 { return o.outages.Load() }

func (o *Origin) isClosed() bool {
	select {
	case <-o.closed:
		return true
	default:
		return false
	}
}

// fail starts an outage, unless there is one.
func (o *Origin) fail(cause error) {
	now := &outage{cause, time.Now()}
	if !o.outage.CompareAndSwap(nil, now) {
		return
	}
	o.outages.Add(1)
	o.config.Log.Warn("origin is unreachable: cached files are served, other calls wait",
		"origin", o.config.Path, "cause", cause)
	go func() {
		reopening := make(chan struct{}, 2) // A try on a hung mount never returns.
		for round := 0; o.outage.Load() == now && !o.isClosed(); round++ {
			time.Sleep(tick)
			o.checkOn()
			if round%5 == 0 && len(reopening) < cap(reopening) {
				reopening <- struct{}{}
				go func() { o.reopen(); <-reopening }()
			}
		}
	}()
}

// checkOn starts a probe, unless one is running or has only just run.
func (o *Origin) checkOn() *probe {
	o.mu.Lock()
	defer o.mu.Unlock()
	if p := o.probe; p != nil {
		select {
		case <-p.done:
			if time.Since(p.start) < tick {
				return p
			}
		default:
			return p
		}
	}
	p := &probe{done: make(chan struct{}), start: time.Now()}
	if o.probe = p; o.root == nil {
		close(p.done)
		return p
	}
	go o.runProbe(p, o.root.Hold(), o.remount.Load())
	return p
}

func (o *Origin) runProbe(p *probe, root *descriptor.FD, remount uint32) {
	defer close(p.done)
	defer root.Release()
	// With the half that a caller waits before asking for a probe, this makes patience.
	silence := time.AfterFunc(patience/2, func() { o.fail(errSilent) })
	err := o.config.As.act(func() error { return unix.Fstatfs(root.N, &unix.Statfs_t{}) })
	silence.Stop()
	switch {
	case o.remount.Load() != remount || errors.Is(err, unix.EINTR):
	case unreachable(err) || doubtful(err):
		o.fail(err)
	default:
		if ended := o.outage.Swap(nil); ended != nil {
			o.config.Log.Warn("origin is back", "origin", o.config.Path, "after", time.Since(ended.start).Round(tick))
		}
	}
}

// reopen moves to the origin's new mount, if it has been mounted again.
func (o *Origin) reopen() {
	old, _ := o.link()
	if old == nil {
		return
	}
	defer old.Release()
	if !mountedAnew(o.config.Path, old.N) {
		return
	}
	var root *descriptor.FD
	err := o.config.As.act(func() error {
		n, err := unix.Open(o.config.Path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		root = descriptor.New(n)
		var fs unix.Statfs_t
		if err := unix.Fstatfs(n, &fs); err != nil {
			return err
		}
		// Between the two mounts the path leads to an empty folder, where every file would be missing.
		if attr, err := fstat(n); err != nil || fs.Type != o.config.Type || attr.Ino != o.config.Inode {
			return ErrChanged
		}
		return nil
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil && o.root == old {
		root, o.root, o.slots, o.probe = o.root, root, make(chan struct{}, workers), nil
		o.devices = append(o.devices, deviceOf(o.root.N))
		o.remount.Add(1)
	}
	if root != nil {
		root.Release()
	}
}

// mountedAnew reports whether path is on another mount than fd is, and not on one of ours.
func mountedAnew(path string, fd int) bool {
	var top *mountinfo.Info
	above, _ := mountinfo.GetMounts(mountinfo.ParentsFilter(path))
	for _, m := range above {
		inside := m.Mountpoint == "/" || strings.HasPrefix(path+"/", m.Mountpoint+"/")
		if inside && (top == nil || len(m.Mountpoint) >= len(top.Mountpoint)) {
			top = m
		}
	}
	if top == nil || top.FSType == "fuse.stagefs" {
		return false
	}
	info, _ := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd))
	return !strings.Contains(string(info), fmt.Sprintf("mnt_id:\t%d\n", top.ID))
}
