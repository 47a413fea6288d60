package share

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cenkalti/backoff/v5"
	"github.com/golang/groupcache"
	"golang.org/x/net/netutil"
	"golang.org/x/time/rate"

	"stagefs/fs"
)

// The limits that docs/admin.md states.
const (
	maxRequestBytes   = 16 << 10
	maxInProgress     = 256
	requestsPerSecond = 20_000
	maxConnections    = 4096
)

const basePath = "/stagefs/1/"

var (
	errNoAnswer = errors.New("the owner has not answered")
	errBusy     = errors.New("the owner has too many requests")
)

// exchange carries questions and answers. groupcache allows one in a process.
type exchange struct {
	log   *slog.Logger
	pool  *groupcache.HTTPPool
	group *groupcache.Group

	tls       *tls.Config
	transport atomic.Pointer[http.Transport]
	server    *http.Server
	limits    *limits
}

// trip is one question's way to its owner. It travels in the context, and a peer's request has none.
type trip struct {
	address string
	failed  atomic.Bool // the owner was out of reach, as opposed to having refused
}

type tripKey struct{}

func tripOf(ctx context.Context) *trip {
	t, _ := ctx.Value(tripKey{}).(*trip)
	return t
}

func newExchange(log *slog.Logger, answer func(key string) ([]byte, error)) *exchange {
	e := &exchange{log: log, limits: newLimits(maxInProgress, requestsPerSecond)}
	// The pool knows one peer, which stands for the address in each trip. So a peer's request is
	// never passed on, and members whose rosters differ cannot send one round in a circle.
	e.pool = groupcache.NewHTTPPoolOpts("self", &groupcache.HTTPPoolOptions{BasePath: basePath, Replicas: 1})
	e.pool.Transport = func(context.Context) http.RoundTripper { return e }
	e.pool.Set("https://" + memberName)
	load := groupcache.GetterFunc(func(ctx context.Context, key string, dest groupcache.Sink) error {
		if tripOf(ctx) != nil { // The mount that asked reads the origin itself.
			return errNoAnswer
		}
		value, err := answer(key)
		if err != nil {
			return err
		}
		// Nothing else has the value, and groupcache would copy bytes once more than it copies a string.
		return dest.SetString(unsafe.String(unsafe.SliceData(value), len(value)))
	})
	e.group = groupcache.NewGroup("origins", 0, load) // It keeps nothing in memory: the disk cache is the store.
	return e
}

// useKey must be called before the first question, and before listen.
func (e *exchange) useKey(key []byte) (err error) {
	e.tls, err = tlsConfig(key)
	e.transport.Store(&http.Transport{
		TLSClientConfig: e.tls, TLSHandshakeTimeout: answerLimit, DialContext: (&net.Dialer{Timeout: answerLimit}).DialContext,
		DisableCompression: true, MaxResponseHeaderBytes: maxRequestBytes,
		MaxIdleConns: 512, MaxIdleConnsPerHost: 32, IdleConnTimeout: idleConnectionLimit,
	})
	return err
}

// ask gives the answer of the member at an address, within answerLimit. Without an answer, reached
// says whether the member refused.
func (e *exchange) ask(address, key string) (answer []byte, reached bool) {
	t := &trip{address: address}
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), tripKey{}, t), answerLimit)
	defer cancel()
	answered := make(chan []byte, 1)
	go func() { // One who joins another's request waits for it without regard to the context.
		var value []byte
		_ = e.group.Get(ctx, key, groupcache.AllocatingByteSliceSink(&value))
		answered <- value
	}()
	select {
	case answer = <-answered:
		return answer, answer != nil || !t.failed.Load() && ctx.Err() == nil
	case <-ctx.Done():
		return nil, false
	}
}

// RoundTrip sends one of groupcache's requests. It tries a busy member again until the deadline.
func (e *exchange) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	t := tripOf(ctx)
	if t == nil {
		return nil, errNoAnswer
	}
	request = request.Clone(ctx)
	request.URL.Host = t.address
	send := func() (*http.Response, error) {
		response, err := e.transport.Load().RoundTrip(request)
		if err != nil {
			t.failed.Store(true)
			return nil, backoff.Permanent(err)
		}
		if response.StatusCode == http.StatusTooManyRequests {
			_ = response.Body.Close()
			return nil, errBusy
		}
		const framing = 16
		response.Body = http.MaxBytesReader(nil, response.Body, fs.MaxAnswer+framing)
		return response, nil
	}
	pauses := &backoff.ExponentialBackOff{InitialInterval: busyPause, MaxInterval: busyPause, Multiplier: 1, RandomizationFactor: 1}
	return backoff.Retry(ctx, send, backoff.WithBackOff(pauses))
}

// listen starts answering on a free port of a local address, and returns both.
func (e *exchange) listen(host string) (string, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return "", err
	}
	e.server = &http.Server{
		Handler: e.limits.guard(e.pool), ErrorLog: slog.NewLogLogger(e.log.Handler(), slog.LevelDebug),
		MaxHeaderBytes: maxRequestBytes, ReadTimeout: answerLimit, WriteTimeout: 2 * answerLimit, IdleTimeout: 2 * idleConnectionLimit,
	}
	server, secured := e.server, tls.NewListener(netutil.LimitListener(listener, maxConnections), e.tls)
	go func() { _ = server.Serve(secured) }()
	return listener.Addr().String(), nil
}

func (e *exchange) stopListening() { _ = e.server.Close() }

// limits refuses requests that are malformed, too large or too many.
type limits struct {
	inProgress chan struct{}
	rate       *rate.Limiter
	lastActive atomic.Int64 // when a request last ended, in Unix nanoseconds
}

func newLimits(atOnce, perSecond int) *limits {
	return &limits{inProgress: make(chan struct{}, atOnce), rate: rate.NewLimiter(rate.Limit(perSecond), perSecond)}
}

func (l *limits) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		status := l.admit(request)
		if status != http.StatusOK {
			w.WriteHeader(status)
			return
		}
		defer func() {
			l.lastActive.Store(time.Now().UnixNano())
			<-l.inProgress
		}()
		next.ServeHTTP(w, request)
	})
}

// admit takes a place among the requests in progress, or gives the status of the refusal.
func (l *limits) admit(request *http.Request) int {
	switch {
	case request.Method != http.MethodGet || request.ContentLength != 0 || !strings.HasPrefix(request.URL.Path, basePath):
		return http.StatusBadRequest
	case len(request.URL.Path) > maxRequestBytes:
		return http.StatusRequestURITooLong
	case !l.rate.Allow():
		return http.StatusTooManyRequests
	}
	select {
	case l.inProgress <- struct{}{}:
		return http.StatusOK
	default:
		return http.StatusTooManyRequests
	}
}

// idleFor is how long no request has been in progress.
func (l *limits) idleFor() time.Duration {
	if len(l.inProgress) > 0 {
		return 0
	}
	return time.Since(time.Unix(0, l.lastActive.Load()))
}
