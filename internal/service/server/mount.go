package server

import (
	"context"
	"log/slog"
	"os"
	"runtime"
	"sync"

	"stagefs/cache"
	"stagefs/fs"
	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/daemon/relay"
	"stagefs/internal/service/share"
	"stagefs/internal/sys/await"
)

// mount is one attached mount, and its [fs.Keeper].
type mount struct {
	*custody
	host     *host
	spec     control.MountSpec
	keeper   *rpc.Conn
	dir      *os.File // the mount's own directory in the cache; nil if that disk was failing
	notes    *notes
	log      *slog.Logger
	closeLog func()
	cache    *cache.Cache
	scratch  *cache.Scratch
	soft     *softScratch    // nil unless the scratch is soft
	elastic  *elasticScratch // nil unless it has no size
	relay    *relay.Member
	shared   *share.Origin // nil unless the origin is shared between nodes
	fs       *fs.Mount

	// ending runs either end or pause. A mount that is being handed over is the next server's to end.
	ending        sync.Once
	ended         chan struct{}
	stopListening func()
	orphaned      bool // the keeper could not be told of the end
}

// announce lets commands, neighbours and peers reach the mount.
func (m *mount) announce() {
	m.host.add(m)
	m.stopListening = func() {}
	if m.spec.Device != "" {
		m.stopListening = m.host.listen(control.MountAddress(m.spec.Device), m.log, m.admit, m.serveCommand)
	}
	m.relay.Join()
	if m.shared != nil {
		m.shared.Offer(m.fs)
	}
	if m.soft != nil {
		go m.soft.watch(m.ended)
	}
	if m.elastic != nil {
		go m.elastic.watch(m.ended)
	}
}

// serve returns once the mount has ended, even if its keeper is killed before that.
func (m *mount) serve() {
	defer m.stopListening()
	select {
	case <-m.fs.Unmounted():
		// The address goes by the device number, which the kernel may give to another mount while this one is still ending.
		m.stopListening()
		m.end()
	case <-m.ended:
	}
	<-m.ended
	if m.orphaned {
		cachedir.Sweep(string(m.host.cache.Dir)) // There is no keeper to remove the mount's directory.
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
		last := m.status()
		last.Usage = m.fs.Usage()
		m.host.remove(m)
		if m.relay.Alone() { // A scheduler may kill the daemon as soon as the job has heard of the end.
			await.AtMost(saveLimit, m.cache.Save)
		}
		m.relay.Leave()
		m.release()
		m.orphaned = control.Ended.Send(context.Background(), m.keeper, last) != nil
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

// release undoes attach.
func (m *mount) release() {
	m.endCustody()
	m.disconnectCache()
	m.notes.flush()
	_ = m.dir.Close()
	m.closeLog()
}

func (m *mount) disconnectCache() { await.AtMost(saveLimit, m.cache.Close) }

func (m *mount) NoteSave(key string, note fs.SaveNote) {
	m.notes.set(key, &cachedir.Note{Temporary: control.Path(note.Temporary), Partial: control.Path(note.Partial), As: note.As})
}

func (m *mount) ForgetSave(key string) { m.notes.set(key, nil) }

func (m *mount) report() control.Report {
	return control.Report{ID: m.spec.ID, Made: m.spec.Made, Unlisted: m.spec.Outputs, Mount: m.status()}
}

func (m *mount) status() control.MountStatus {
	status := m.fs.Status()
	status.Point = m.spec.Point
	status.Job = m.spec.Job
	status.KeeperPID = int(m.keeper.Peer.Pid)
	status.ServerPID = os.Getpid()
	status.ServerGoroutines = runtime.NumGoroutine()
	m.addShareStatus(&status)
	if m.soft != nil {
		status.Scratch.PeakBytes = m.soft.peak.Load()
	}
	return status
}
