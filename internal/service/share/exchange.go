package share

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"stagefs/fs"
	"stagefs/internal/sys/buffers"
)

// The limits that docs/admin.md states.
const (
	maxRequestBytes   = 16 << 10
	maxInProgress     = 256
	requestsPerSecond = 20_000
	maxConnections    = 4096
)

// basePath has the version of the protocol, so that members of different releases refuse each other.
const basePath = "/stagefs/2/"

var (
	errRefused = errors.New("the owner has no answer")
	errBusy    = errors.New("the owner has too many requests")
)

// exchange carries questions and answers. A question is the path of a GET, and its answer is the body.
type exchange struct {
	log       *slog.Logger
	answer    func(key string) (fs.Answer, error)
	answering singleflight.Group

	tls       *tls.Config
	transport atomic.Pointer[http.Transport]
	server    *http.Server
	limits    *limits
}

func newExchange(log *slog.Logger, answer func(key string) (fs.Answer, error)) *exchange {
	return &exchange{log: log, answer: answer, limits: newLimits(maxInProgress, requestsPerSecond)}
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

// ask gives the answer of the member at an address, within answerLimit. It tries a busy member again
// until then. Without an answer, reached says whether the member refused.
func (e *exchange) ask(address, key string) (answer fs.Answer, reached bool) {
	ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
	defer cancel()
	try := func() (fs.Answer, error) {
		answer, err := e.get(ctx, "https://"+address+basePath+key)
		if err != nil && !errors.Is(err, errBusy) {
			err = backoff.Permanent(err)
		}
		return answer, err
	}
	pauses := &backoff.ExponentialBackOff{InitialInterval: busyPause, MaxInterval: busyPause, Multiplier: 1, RandomizationFactor: 1}
	answer, err := backoff.Retry(ctx, try, backoff.WithBackOff(pauses))
	return answer, err == nil || errors.Is(err, errRefused)
}

func (e *exchange) get(ctx context.Context, url string) (fs.Answer, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return fs.Answer{}, err
	}
	response, err := e.transport.Load().RoundTrip(request)
	if err != nil {
		return fs.Answer{}, err
	}
	defer response.Body.Close()
	switch size := response.ContentLength; {
	case response.StatusCode == http.StatusTooManyRequests:
		return fs.Answer{}, errBusy
	case response.StatusCode != http.StatusOK || size <= 0 || size > fs.MaxAnswer:
		return fs.Answer{}, errRefused
	}
	body, free := buffers.Borrow(int(response.ContentLength))
	if _, err := io.ReadFull(response.Body, body); err != nil {
		free()
		return fs.Answer{}, err
	}
	return fs.Answer{Bytes: body, Free: free}, nil
}

// ServeHTTP answers a question. Members that ask the same one at once get one answer, so the origin
// is read once even if the cache has no room.
func (e *exchange) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	key := strings.TrimPrefix(request.URL.Path, basePath)
	result, err, shared := e.answering.Do(key, func() (any, error) { return e.answer(key) })
	answer, ok := result.(fs.Answer)
	if err != nil || !ok {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	if !shared { // Otherwise another request may still be sending it, and it is left to the collector.
		defer answer.Free()
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.Itoa(len(answer.Bytes)))
	_, _ = w.Write(answer.Bytes)
}

// listen starts answering on a free port of a local address, and returns both.
func (e *exchange) listen(host string) (string, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return "", err
	}
	e.server = &http.Server{
		Handler: e.limits.guard(e), ErrorLog: slog.NewLogLogger(e.log.Handler(), slog.LevelDebug),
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
