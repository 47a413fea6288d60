package logs

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	burst    = 20               // lines of one message that pass at once
	interval = 10 * time.Second // and after them, one in each interval

	// Messages are meant to be constants. Those past this many share one allowance.
	maxMessages  = 512
	otherMessage = "other messages"
)

// limited passes on the records that their message's allowance has room for. Debug records all
// pass: whoever asks for them wants each one, and the files are bounded anyway.
type limited struct {
	slog.Handler
	limits *limits
}

func (h limited) Handle(ctx context.Context, record slog.Record) error {
	if record.Level > slog.LevelDebug && !h.limits.allow(record.Message, record.Level) {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h limited) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limited{h.Handler.WithAttrs(attrs), h.limits}
}

func (h limited) WithGroup(name string) slog.Handler {
	return limited{h.Handler.WithGroup(name), h.limits}
}

type allowance struct {
	tokens     *rate.Limiter
	level      slog.Level
	suppressed int
	since      time.Time // when the first of them came
}

type limits struct {
	mu       sync.Mutex
	messages map[string]*allowance
}

func (l *limits) allow(message string, level slog.Level) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.messages == nil {
		l.messages = map[string]*allowance{}
	}
	if l.messages[message] == nil && len(l.messages) >= maxMessages {
		message = otherMessage
	}
	a := l.messages[message]
	if a == nil {
		a = &allowance{tokens: rate.NewLimiter(rate.Every(interval), burst), level: level}
		l.messages[message] = a
	}
	if a.tokens.Allow() {
		return true
	}
	if a.suppressed == 0 {
		a.since = time.Now()
	}
	a.suppressed++
	return false
}

// logSuppressed logs the counts of suppressed lines that are an interval old, or all of them.
func (l *limits) logSuppressed(to slog.Handler, all bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for message, a := range l.messages {
		switch {
		case a.suppressed > 0 && (all || time.Since(a.since) >= interval):
			slog.New(to).Log(context.Background(), a.level, message, "suppressed", a.suppressed)
			a.suppressed = 0
		case a.suppressed == 0 && a.tokens.Tokens() >= burst:
			delete(l.messages, message)
		}
	}
}
