package relay

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/await"
)

// Config describes a member.
type Config struct {
	Origin  string // absolute; empty for a scratch mount
	Resumed bool   // an earlier server has served the mount
	Dial    func(context.Context) (*rpc.Conn, error)
	// Deliver applies a notice. It reports true if that is of a file which the mount does not know.
	// The mount must then call [Member.Look] when it comes to know the file.
	Deliver func(control.Notice) (unknown bool)
	Report  func() control.Report
}

// Member is one mount's side.
type Member struct {
	config   Config
	link     *link
	interest *interest
	ctx      context.Context
	cancel   context.CancelFunc

	mu          sync.Mutex
	roster      *roster   // nil while there is no hub
	unsureUntil time.Time // the roster may lack members that have yet to reach the hub
	continued   time.Time // when this process last went on after being stopped
}

// NewMember returns a member that keeps its notices until Join.
func NewMember(config Config) *Member {
	m := &Member{config: config, link: newLink(memberPatience)}
	m.interest = newInterest(m.link)
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Join stays connected to the cache's hub until Leave. Call it once the mount can take notices.
// For a new mount it returns when the neighbours know of it, or when it is clear that they cannot.
func (m *Member) Join() {
	known := make(chan struct{})
	go m.stayConnected(sync.OnceFunc(func() { close(known) }))
	go m.keepReporting()
	if !m.config.Resumed {
		await.Closed(memberPatience, known)
	}
}

// stayConnected calls tried whenever the hub has admitted the member, or could not be reached.
func (m *Member) stayConnected(tried func()) {
	missed := m.config.Resumed
	rpc.Redial(m.ctx, m.config.Dial, func(conn *rpc.Conn) {
		m.converse(conn, missed, tried)
		missed = true
	}, func(error) {
		tried()
		missed = true
	})
}

func (m *Member) converse(conn *rpc.Conn, missed bool, admitted func()) {
	if m.wasOutOfTouch() && m.config.Origin != "" {
		go m.config.Deliver(control.Notice{Kind: control.NoticesLost, Path: m.config.Origin})
	}
	if missed {
		m.mu.Lock()
		m.unsureUntil = time.Now().Add(regroupLimit)
		m.mu.Unlock()
	}
	conn.Start(tellNotice.HandleInOrder(m.hear), obey(tellRoster, m.takeRoster), obey(hush, m.interest.hush), obey(unhush, m.interest.unhush))
	opened := m.link.connect(conn, m.stateCall(missed))
	go func() {
		opened.wait()
		admitted()
	}()
	<-conn.Done()
	m.link.disconnect()
	m.setRoster(nil)
	m.interest.reset(m.link.heardAt().Add(-regroupLimit))
}

// wasOutOfTouch reports whether other hubs may have come and gone since the last one answered,
// taking their history with them. That takes only a moment while this process is stopped.
func (m *Member) wasOutOfTouch() bool {
	heard := m.link.heardAt()
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(heard) > regroupLimit || m.continued.After(heard)
}

func (m *Member) stateCall(missed bool) *call {
	return newCall(tellState, state{Origin: m.config.Origin, Missed: missed, Report: m.config.Report()})
}

// keepReporting gives the hub figures to show if this job is suspended. The answers also show that
// the hub runs, so a write seldom has to find out that it does not.
func (m *Member) keepReporting() {
	ticker := time.NewTicker(reportEvery)
	defer ticker.Stop()
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	for {
		select {
		case <-continued:
			m.mu.Lock()
			m.continued = time.Now()
			m.mu.Unlock()
		case <-m.ctx.Done():
			return
		case <-ticker.C:
			m.link.postLatest(m.stateCall(false))
		}
	}
}

// obey handles a call that takes no time.
func obey[Request any](method rpc.Method[Request, rpc.Empty], act func(Request)) rpc.Handler {
	return method.HandleInOrder(func(request Request, r rpc.Responder[rpc.Empty]) {
		act(request)
		r.Reply(rpc.Empty{})
	})
}

func (m *Member) hear(notice control.Notice, r rpc.Responder[rpc.Empty]) {
	await.AtMost(orderLimit, func() {
		m.interest.hear(notice, m.config.Deliver)
		r.Reply(rpc.Empty{})
	})
}

func (m *Member) takeRoster(r roster) { m.setRoster(&r) }

func (m *Member) setRoster(r *roster) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.roster = r
}

// Shows reports whether another mount may show an absolute path.
func (m *Member) Shows(path string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.roster == nil || time.Now().Before(m.unsureUntil) {
		return true
	}
	return slices.ContainsFunc(m.roster.Origins, func(origin string) bool { return mounts.Within(path, origin) })
}

// Broadcast returns when the running neighbours have applied the notice. With no hub it returns
// at once, and the notice is sent to the next.
func (m *Member) Broadcast(notice control.Notice) {
	if !m.interest.skips(notice) {
		m.link.postNotice(notice).wait()
	}
}

// Look says that the mount has come to know the file with that inode number. It does not block, and
// returns nil unless the file was ignored. In that case the file may change unnoticed until wait returns.
func (m *Member) Look(inode uint64) (wait func()) { return m.interest.look(inode) }

// Alone reports whether the cache is known to have no other mount.
func (m *Member) Alone() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.roster != nil && m.roster.Alone
}

// Leave is for a mount that has ended.
func (m *Member) Leave() {
	m.link.postLatest(newCall(sayGoodbye, rpc.Empty{})).wait()
	m.cancel()
}
