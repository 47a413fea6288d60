package server

import (
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs"
	"stagefs/internal/base/await"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/relay"
	"stagefs/internal/service/share"
)

// letGoLimit is how long the kernel is given to let go of a mount that has been unmounted.
const letGoLimit = 300 * time.Millisecond

// mount is one attached mount, and its [fs.Keeper].
type mount struct {
	host     *host
	spec     control.MountSpec
	keeper   *control.Conn
	dir      *os.File // the mount's own directory in the cache; nil if that disk was failing
	notes    *notes
	log      *slog.Logger
	closeLog func()
	cache    *cache.Cache
	scratch  *cache.Scratch
	soft     *softScratch // nil unless the scratch is soft
	relay    *relay.Member
	shared   *share.Origin // nil unless the origin is shared between nodes
	fs       *fs.Mount

	// ending runs either end or pause. A mount that is being handed over is the next server's to end.
	ending sync.Once
	ended  chan struct{}
	last   control.MountStatus
}

// serve returns once the mount has ended, even if its keeper is killed before that.
func (m *mount) serve(ready func()) {
	m.host.add(m)
	defer m.listen(m.host.cache.Address.Mounts(), m.serveReport)()
	if m.spec.Device != "" {
		defer m.listen(control.MountAddress(m.spec.Device), m.serveCommand)()
	}
	m.relay.Join()
	if m.shared != nil {
		m.shared.Offer(m.fs)
	}
	if m.soft != nil {
		go m.soft.watch(m.ended)
	}
	ready()
	go m.obeyKeeper()
	select {
	case <-m.fs.Unmounted():
		m.end()
	case <-m.ended:
	}
	<-m.ended
	err := m.keeper.Send(control.Message{Op: control.OpEnded, Mount: &m.last})
	if err != nil {
		cachedir.Sweep(string(m.host.cache.Dir)) // There is no keeper to remove the mount's directory.
	}
}

func (m *mount) listen(address control.Address, serve func(*control.Conn)) (stop func()) {
	listener, err := address.Listen()
	if err != nil {
		m.log.Error("status, prefetch and evict will not reach this mount", "cause", err)
		return func() {}
	}
	go control.Accept(listener, m.log, serve)
	return func() { _ = listener.Close() }
}

func (m *mount) obeyKeeper() {
	for {
		request, err := m.keeper.Answer()
		if err != nil {
			return
		}
		if request.Op != control.OpEnd {
			continue
		}
		ended := m.endIfUnused(request.Force)
		if !ended {
			_ = m.keeper.Send(control.Message{Op: control.OpInUse})
		}
	}
}

// endIfUnused ends a mount that has been unmounted, and reports whether it did. Another namespace may
// still have the mount. Without force, it then goes on for as long as files are open there.
func (m *mount) endIfUnused(force bool) bool {
	kernelLetGo := await.Closed(letGoLimit, m.fs.Unmounted())
	if !kernelLetGo && !force && m.fs.Status().OpenFiles > 0 {
		return false
	}
	m.end()
	return true
}

func (m *mount) end() {
	m.ending.Do(func() {
		if m.soft != nil {
			m.soft.finish()
		}
		if m.shared != nil {
			m.shared.Withdraw()
		}
		m.fs.End()
		m.last = m.status()
		m.host.remove(m)
		if m.relay.Alone() { // A scheduler may kill the daemon as soon as the job has heard of the end.
			await.AtMost(saveLimit, m.cache.Save)
		}
		m.relay.Leave()
		m.release()
		close(m.ended)
	})
}

func (m *mount) pause() {
	m.ending.Do(func() {
		m.fs.Pause()
		m.notes.flush()
		m.disconnectCache()
	})
}

// release undoes newMount.
func (m *mount) release() {
	m.disconnectCache()
	m.notes.flush()
	_ = m.dir.Close()
	m.closeLog()
}

func (m *mount) disconnectCache() { await.AtMost(saveLimit, m.cache.Close) }

// Hold passes a descriptor to the keeper. Once sent, it is safe in the socket.
func (m *mount) Hold(key string, fd int) {
	// Go would register a non-blocking one for polling, which is a call to a FUSE origin.
	_ = unix.SetNonblock(fd, false)
	if err := m.keeper.SendFDs(control.Message{Op: control.OpHold, Key: key}, fd); err != nil {
		m.log.Warn("cannot give the keeper an open file, so it may not survive a takeover", "cause", err)
	}
}

func (m *mount) Drop(key string) { _ = m.keeper.Send(control.Message{Op: control.OpDrop, Key: key}) }

func (m *mount) NoteSave(key string, note fs.SaveNote) {
	m.notes.set(key, &cachedir.Note{Temporary: control.Path(note.Temporary), Partial: control.Path(note.Partial), As: note.As})
}

func (m *mount) ForgetSave(key string) { m.notes.set(key, nil) }
