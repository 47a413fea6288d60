package logs

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/await"
	"stagefs/internal/sys/descriptor"
)

const (
	maxFileBytes    = 256 << 10
	maxBacklogBytes = 64 << 10
	maxLineBytes    = 12 << 10 // two whole paths, and their message

	retryInterval = 500 * time.Millisecond
	closeWait     = time.Second
)

// File is a log at one path. Its older half is beside it, with ".1" after the name.
type File struct {
	path    string
	limits  limits
	wake    chan struct{}
	closing chan struct{}
	closed  chan struct{}
	once    sync.Once

	mu      sync.Mutex
	backlog []byte
	lost    int // lines that did not fit in the backlog
}

// Open starts a log. It cannot fail: lines wait until the path can be written. It never makes the
// path's directory, and never follows a symbolic link in the file's place.
func Open(path string) *File {
	f := &File{
		path:    path,
		wake:    make(chan struct{}, 1),
		closing: make(chan struct{}),
		closed:  make(chan struct{}),
	}
	go f.run()
	return f
}

// Handler returns a handler for records of that level and above. A file's handlers share its limits.
func (f *File) Handler(level slog.Level) slog.Handler {
	return limited{slog.NewTextHandler((*lineWriter)(f), &slog.HandlerOptions{Level: level}), &f.limits}
}

// Close writes what is waiting, but gives up on a disk that hangs.
func (f *File) Close() {
	f.once.Do(func() { close(f.closing) })
	await.Closed(closeWait, f.closed)
}

// lineWriter takes one whole line with each Write, as slog gives them.
type lineWriter File

func (w *lineWriter) Write(line []byte) (int, error) {
	kept := line
	if len(line) > maxLineBytes {
		kept = fmt.Appendf(nil, "%s...\n", bytes.ToValidUTF8(line[:maxLineBytes], nil))
	}
	w.mu.Lock()
	if len(w.backlog)+len(kept) <= maxBacklogBytes {
		w.backlog = append(w.backlog, kept...)
	} else {
		w.lost++
	}
	w.mu.Unlock()
	select {
	case w.wake <- struct{}{}:
	default:
	}
	return len(line), nil
}

func (f *File) run() {
	defer close(f.closed)
	own := slog.New(slog.NewTextHandler((*lineWriter)(f), nil))
	retry := time.NewTicker(retryInterval)
	defer retry.Stop()
	for closing := false; !closing; {
		select {
		case <-f.wake:
		case <-retry.C:
		case <-f.closing:
			closing = true
		}
		f.limits.logSuppressed(own.Handler(), closing)
		lost := f.flush()
		if lost > 0 {
			own.Warn("log lines were lost while the log could not be written", "lines", lost)
			f.flush()
		}
	}
}

// flush writes the backlog. Once that has worked, it returns how many lines were lost before.
func (f *File) flush() (lost int) {
	f.mu.Lock()
	lines := f.backlog // Writers only append, so these bytes stay as they are.
	f.mu.Unlock()
	if len(lines) == 0 {
		return 0
	}
	written := appendTo(f.path, lines)

	f.mu.Lock()
	defer f.mu.Unlock()
	f.backlog = f.backlog[written:]
	if written == len(lines) {
		lost, f.lost = f.lost, 0
	}
	return lost
}

// appendTo returns how much it wrote. It opens the file each time, because the file may have been
// removed, or rotated by another process, and an idle descriptor would keep its disk busy.
func appendTo(path string, lines []byte) int {
	truncate := false
	if isFull(path, len(lines)) {
		// If the directory forbids the rename, the file is emptied instead, so that it stays bounded.
		truncate = os.Rename(path, path+".1") != nil
	}
	file, err := OpenToAppend(path)
	if err != nil {
		return 0
	}
	defer file.Close()
	if truncate && file.Truncate(0) != nil {
		return 0
	}
	written, _ := file.Write(lines)
	return written
}

// isFull reports whether the file has no room for that many more bytes. Under a small `ulimit -f`
// it is rotated earlier, or nothing more could ever be written.
func isFull(path string, more int) bool {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	return info.Size()+int64(more) > min(maxFileBytes, descriptor.MaxFileSize())
}

// OpenToAppend opens or makes a log file. It follows no symbolic link, and waits for no FIFO's reader.
func OpenToAppend(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
}
