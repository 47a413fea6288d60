package relay

import (
	"context"
	"net"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"stagefs/fs"
	"stagefs/internal/base/await"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

const (
	// memberPatience is how long a member waits for the hub, once. The hub may be waiting for another.
	memberPatience = hubPatience + 500*time.Millisecond
	reportEvery    = time.Second
	// regroupLimit is how long the members have to reach a new hub. Until then each sends all its
	// notices, for the history. One that has been out of touch for longer distrusts what it knows.
	regroupLimit = 4 * time.Second
	// orderLimit is how long a notice holds up the next. Applying one can wait for a kernel lock
	// whose holder is waiting for us.
	orderLimit = 5 * time.Millisecond
	// redialEvery is for a daemon that is stopped, or that cannot be used.
	redialEvery = time.Second
)

// Config describes a member.
type Config struct {
	Origin  string // absolute; empty for a scratch mount
	Resumed bool   // an earlier server has served the mount
	Dial    func(context.Context) (net.Conn, error)
	Deliver func(fs.Notice)
	Report  func() control.Report
}

// Member is one mount's side, and its [fs.Relay].
type Member struct {
	config Config
	link   *link
	ctx    context.Context
	cancel context.CancelFunc

	mu          sync.Mutex
	roster      *roster   // nil while there is no hub
	unsureUntil time.Time // the roster may lack members that have yet to reach the hub
	continued   time.Time // when this process last went on after being stopped
}

// NewMember returns a member that keeps its notices until Join.
func NewMember(config Config) *Member {
	m := &Member{config: config, link: newLink(memberPatience)}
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
	for missed := m.config.Resumed; m.ctx.Err() == nil; missed = true {
		socket, err := m.config.Dial(m.ctx)
		if err == nil {
			m.converse(socket, missed, tried)
			continue
		}
		tried()
		await.Closed(redialEvery, m.ctx.Done())
	}
}

func (m *Member) converse(socket net.Conn, missed bool, admitted func()) {
	defer context.AfterFunc(m.ctx, func() { _ = socket.Close() })()
	if m.wasOutOfTouch() && m.config.Origin != "" {
		go m.config.Deliver(fs.Notice{Kind: fs.NoticesLost, Path: m.config.Origin})
	}
	if missed {
		m.mu.Lock()
		m.unsureUntil = time.Now().Add(regroupLimit)
		m.mu.Unlock()
	}
	opened := m.link.connect(socket, &frame{State: m.state(missed)})
	go func() {
		opened.wait()
		admitted()
	}()
	m.link.read(socket, m.act)
	m.setRoster(nil)
}

// wasOutOfTouch reports whether other hubs may have come and gone since the last one answered,
// taking their history with them. That takes only a moment while this process is stopped.
func (m *Member) wasOutOfTouch() bool {
	heard := m.link.heardAt()
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(heard) > regroupLimit || m.continued.After(heard)
}

func (m *Member) state(missed bool) *state {
	return &state{Origin: m.config.Origin, Missed: missed, Report: m.config.Report()}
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
			m.link.post(frame{State: m.state(false)})
		}
	}
}

func (m *Member) act(f frame) {
	if f.Notice != nil {
		await.AtMost(orderLimit, func() {
			m.config.Deliver(*f.Notice)
			m.link.acknowledge(f)
		})
		return
	}
	if f.Roster != nil {
		m.setRoster(f.Roster)
	}
	m.link.acknowledge(f)
}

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
func (m *Member) Broadcast(notice fs.Notice) { m.link.post(frame{Notice: &notice}).wait() }

// Alone reports whether the cache is known to have no other mount.
func (m *Member) Alone() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.roster != nil && m.roster.Alone
}

// Leave is for a mount that has ended.
func (m *Member) Leave() {
	m.link.post(frame{Goodbye: true}).wait()
	m.cancel()
}
