// Package link is a client's connection to the ledger. It dials again whenever the connection
// ends, and gives every call a deadline.
//
// A ledger that is absent, stopped or reading its index fails calls at once, after one short wait
// that all callers share. Reports are kept by the [Client] until they can be sent.
package link

import (
	"context"
	"errors"
	"sync"
	"time"

	"stagefs/cache/internal/wire"
	"stagefs/internal/rpc"
	"stagefs/internal/sys/await"
)

const (
	// handoverWait is how long after a connection's end calls wait for the next one.
	handoverWait = 50 * time.Millisecond
	// loadingWait is how long a new client waits for a ledger that is reading its index.
	loadingWait = 5 * time.Second
	// batchDelay is how long a report that nobody waits for gathers more.
	batchDelay = 50 * time.Millisecond
)

// ErrNoAnswer means that the ledger did not answer in time.
var ErrNoAnswer = errors.New("the cache's daemon does not answer")

// Client is the state that a link keeps in step with the ledger. No lock is held during its methods.
type Client interface {
	// Connected is called for each new session, before its first Report. The ledger may know
	// nothing of the client, which must declare everything again.
	Connected(wire.State)
	// Report takes what has not been sent yet.
	Report() wire.Report
	// Apply takes the ledger's changes, in order.
	Apply([]wire.Change)
	// Touch takes the ledger's requests to read sources.
	Touch([]wire.Touch)
	// Unwanted takes a reply whose caller has given up.
	Unwanted(wire.Reply)
}

// Options configure a link.
type Options struct {
	Mount  string
	Dial   func(context.Context) (*rpc.Conn, error)
	Client Client
}

// Link is safe for concurrent use.
type Link struct {
	options  Options
	cancel   context.CancelFunc
	stopped  chan struct{}
	ready    chan struct{}
	setReady func()
	urgent   chan struct{}
	lazy     chan struct{}
	reserves await.Gate

	mu      sync.Mutex
	current *connection   // nil while there is no session
	changed chan struct{} // closed when current or waitEnd changes
	waitEnd time.Time     // while there is no session, calls wait for one until then
	state   wire.State
	lastSeq uint64
}

// New returns a link that does nothing until Start.
func New(options Options) *Link {
	l := &Link{
		options: options, stopped: make(chan struct{}), ready: make(chan struct{}), changed: make(chan struct{}),
		urgent: make(chan struct{}, 1), lazy: make(chan struct{}, 1), waitEnd: time.Now().Add(wire.Silence),
	}
	l.setReady = sync.OnceFunc(func() { close(l.ready) })
	return l
}

// Start dials in the background.
func (l *Link) Start() {
	ctx, cancel := context.WithCancel(context.Background())
	l.cancel = cancel
	go l.keepConnected(ctx)
	go func() {
		l.awaitSession(0)
		l.setReady()
	}()
}

// Close sends the last report if it can, and hangs up.
func (l *Link) Close() {
	l.Sync()
	l.cancel()
	<-l.stopped
}

// Ready is closed once the first session has begun, or calls no longer wait for it.
func (l *Link) Ready() <-chan struct{} { return l.ready }

// State is the ledger's last word on its totals, and whether the ledger is answering.
func (l *Link) State() (state wire.State, answering bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state, l.current != nil && time.Since(l.current.heard) < wire.Silence
}

// Flush has the client's report sent now. It does not wait.
func (l *Link) Flush() { signal(l.urgent) }

// FlushSoon has it sent with whatever else comes within batchDelay.
func (l *Link) FlushSoon() { signal(l.lazy) }

// Sync waits until the ledger has applied the client's report, or is past its deadline.
func (l *Link) Sync() { _, _ = l.Call(wire.Call{Op: wire.OpSync}, Limits{Answer: wire.Silence}) }

func signal(wakeup chan struct{}) {
	select {
	case wakeup <- struct{}{}:
	default:
	}
}

// setSession offers a session to calls. With nil it says until when they are to wait for the next.
func (l *Link) setSession(c *connection, waitEnd time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current = c
	l.waitEnd = waitEnd
	close(l.changed)
	l.changed = make(chan struct{})
}

// awaitSession returns the session, or nil if none comes until patience after the usual wait.
func (l *Link) awaitSession(patience time.Duration) *connection {
	for {
		l.mu.Lock()
		c, changed := l.current, l.changed
		remaining := time.Until(l.waitEnd.Add(patience))
		l.mu.Unlock()
		if c != nil || remaining <= 0 {
			return c
		}
		select {
		case <-changed:
		case <-time.After(remaining):
		case <-l.stopped:
			return nil
		}
	}
}
