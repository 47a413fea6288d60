package daemon

import (
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs"
	"stagefs/internal/await"
	"stagefs/internal/cachedir"
	"stagefs/internal/control"
	"stagefs/internal/origin"
)

// letGoLimit is how long the kernel is given to let go of a mount that has been unmounted.
const letGoLimit = 300 * time.Millisecond

// mount is one attached mount.
type mount struct {
	daemon   *daemon
	spec     control.MountSpec
	keeper   *control.Conn
	folder   *os.File // nil if the cache disk was failing
	log      *slog.Logger
	closeLog func()
	scratch  *cache.Scratch
	fs       *fs.Mount

	ending sync.Once // or pausing: a mount that is being handed over is the next daemon's to end
	ended  chan struct{}
	last   control.MountStatus
}

// serve returns once the mount has ended, even if its keeper is killed before that.
func (m *mount) serve(ready func()) {
	d := m.daemon
	d.mu.Lock()
	d.mounts = append(d.mounts, m)
	d.mu.Unlock()
	if m.spec.Device != "" {
		if listener, err := control.MountAddress(m.spec.Device).Listen(); err != nil {
			m.log.Error("status, prefetch and evict will not reach this mount", "cause", err)
		} else {
			defer listener.Close()
			go d.accept(listener, m.serveCommand)
		}
	}
	ready()
	go func() {
		for {
			request, err := m.keeper.Answer()
			if err != nil {
				return
			}
			if request.Op == control.OpEnd && !m.endIfUnused(request.Force) {
				_ = m.keeper.Send(control.Message{Op: control.OpInUse})
			}
		}
	}()
	select {
	case <-m.fs.Unmounted():
		m.end()
	case <-m.ended:
	}
	<-m.ended
	if m.keeper.Send(control.Message{Op: control.OpEnded, Mount: &m.last}) != nil {
		cachedir.Sweep(string(d.spec.Dir)) // There is no keeper to remove the folder.
	}
}

// endIfUnused ends a mount that has been unmounted, though another namespace may still have it.
func (m *mount) endIfUnused(force bool) bool {
	select {
	case <-m.fs.Unmounted():
	case <-time.After(letGoLimit):
		if !force && m.fs.Stats().OpenFiles > 0 {
			return false
		}
	}
	m.end()
	return true
}

func (m *mount) end() {
	m.ending.Do(func() {
		m.fs.End()
		m.last = m.status()
		d := m.daemon
		d.mu.Lock()
		d.mounts = slices.DeleteFunc(d.mounts, func(other *mount) bool { return other == m })
		last := len(d.mounts) == 0
		d.mu.Unlock()
		if last { // A scheduler may kill the daemon as soon as the job has heard of the end.
			await.AtMost(saveLimit, d.cache.Save)
		}
		_ = m.folder.Close()
		m.closeLog()
		close(m.ended)
	})
}

func (m *mount) pause() { m.ending.Do(m.fs.Pause) }

// Hold passes a descriptor to the keeper. Once sent, it is safe in the socket.
func (m *mount) Hold(key string, fd int) {
	// Go would register a non-blocking one for polling, which is a call to a FUSE origin.
	_ = unix.SetNonblock(fd, false)
	_ = m.keeper.SendFDs(control.Message{Op: control.OpHold, Key: key}, fd)
}

func (m *mount) Drop(key string) { _ = m.keeper.Send(control.Message{Op: control.OpDrop, Key: key}) }

func (m *mount) NoteSave(key, path string, as *origin.Identity) {
	if err := cachedir.NoteSave(m.folder, key, path, as); err != nil {
		m.log.Debug("cannot note a save; after a crash its sibling would stay for a day", "cause", err)
	}
}

func (m *mount) ForgetSave(key string) { cachedir.ForgetSave(m.folder, key) }
