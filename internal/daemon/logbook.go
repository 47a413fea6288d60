package daemon

import (
	"context"
	"log/slog"
	"sync"

	"stagefs/internal/logs"
)

// logbook has the log files of the daemon's mounts. As a handler it writes to all of them,
// since what happens to the cache concerns every mount.
type logbook struct {
	fallback string

	mu    sync.Mutex
	files map[string]*logFile
}

type logFile struct {
	*logs.File
	level slog.Level
	users int
}

func newLogbook(fallback string) *logbook {
	return &logbook{fallback: fallback, files: map[string]*logFile{}}
}

// open returns a mount's own log, at path or in the default place, and the way to close it.
func (b *logbook) open(path string, level slog.Level) (*slog.Logger, func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if path == "" {
		path = b.fallback
	}
	file := b.file(path, level)
	file.level = min(file.level, level)
	file.users++
	return slog.New(file.Handler(level)), func() {
		b.mu.Lock()
		file.users--
		last := file.users == 0 && path != b.fallback
		if last {
			delete(b.files, path)
		}
		b.mu.Unlock()
		if last {
			file.Close()
		}
	}
}

func (b *logbook) file(path string, level slog.Level) *logFile {
	if b.files[path] == nil {
		b.files[path] = &logFile{File: logs.Open(path), level: level}
	}
	return b.files[path]
}

func (b *logbook) all() slog.Handler {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.files) == 0 {
		b.file(b.fallback, slog.LevelInfo)
	}
	var handlers []slog.Handler
	for _, file := range b.files {
		handlers = append(handlers, file.Handler(file.level))
	}
	return slog.NewMultiHandler(handlers...)
}

func (b *logbook) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, file := range b.files {
		file.Close()
	}
}

func (b *logbook) Enabled(context.Context, slog.Level) bool { return true }

func (b *logbook) Handle(ctx context.Context, r slog.Record) error { return b.all().Handle(ctx, r) }

func (b *logbook) WithAttrs(attrs []slog.Attr) slog.Handler { return b.all().WithAttrs(attrs) }

func (b *logbook) WithGroup(name string) slog.Handler { return b.all().WithGroup(name) }
