package logs

import (
	"context"
	"log/slog"
	"sync"
)

// Book has the log files of a process's mounts. As a handler it writes to all of them, for
// what concerns every mount.
type Book struct {
	fallback string

	mu    sync.Mutex
	files map[string]*sharedFile
}

type sharedFile struct {
	*File
	level slog.Level
	users int
}

// NewBook returns a book whose default log is at that path.
func NewBook(fallback string) *Book {
	return &Book{fallback: fallback, files: map[string]*sharedFile{}}
}

// Open returns a mount's own log, at path or in the default place, and the way to close it.
func (b *Book) Open(path string, level slog.Level) (*slog.Logger, func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if path == "" {
		path = b.fallback
	}
	file := b.fileLocked(path, level)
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

func (b *Book) fileLocked(path string, level slog.Level) *sharedFile {
	if b.files[path] == nil {
		b.files[path] = &sharedFile{File: Open(path), level: level}
	}
	return b.files[path]
}

func (b *Book) all() slog.Handler {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.files) == 0 {
		b.fileLocked(b.fallback, slog.LevelInfo)
	}
	var handlers []slog.Handler
	for _, file := range b.files {
		handlers = append(handlers, file.Handler(file.level))
	}
	return slog.NewMultiHandler(handlers...)
}

// Close closes every file.
func (b *Book) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, file := range b.files {
		file.Close()
	}
}

// Enabled is part of [slog.Handler]. Each file has a level of its own.
func (b *Book) Enabled(context.Context, slog.Level) bool { return true }

// Handle is part of [slog.Handler].
func (b *Book) Handle(ctx context.Context, r slog.Record) error { return b.all().Handle(ctx, r) }

// WithAttrs is part of [slog.Handler].
func (b *Book) WithAttrs(attrs []slog.Attr) slog.Handler { return b.all().WithAttrs(attrs) }

// WithGroup is part of [slog.Handler].
func (b *Book) WithGroup(name string) slog.Handler { return b.all().WithGroup(name) }
