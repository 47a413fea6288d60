package cachedir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/control"
	"stagefs/internal/errand"
	"stagefs/internal/origin"
)

const (
	notePrefix     = "save-"
	siblingPattern = ".stagefs-*.tmp"
	maxNote        = 1 << 20
	siblingLimit   = 2 * time.Second
)

// note says which hidden sibling to remove if its save never finishes.
type note struct {
	Sibling control.Path     `json:"sibling"`
	As      *origin.Identity `json:"as,omitempty"`
}

func noteName(key string) string { return notePrefix + url.PathEscape(key) }

// NoteSave records a hidden sibling's absolute path in a mount's folder, in place of any
// note under the same key. A mount without a folder (nil) keeps no notes.
func NoteSave(folder *os.File, key string, sibling string, as *origin.Identity) error {
	if folder == nil {
		return nil
	}
	defer runtime.KeepAlive(folder)
	text, err := json.Marshal(note{Sibling: control.Path(sibling), As: as})
	if err != nil {
		return err
	}
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat(int(folder.Fd()), noteName(key), flags, 0o600)
	if err != nil {
		return fmt.Errorf("note the save of %s: %w", sibling, err)
	}
	file := os.NewFile(uintptr(fd), noteName(key))
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

// ForgetSave removes the note of a save that was published or discarded.
func ForgetSave(folder *os.File, key string) {
	if folder != nil {
		_ = unix.Unlinkat(int(folder.Fd()), noteName(key), 0)
		runtime.KeepAlive(folder)
	}
}

// followNote removes the sibling that a note names. It gives an error if that is worth
// trying again later. When owner is set, the note is that user's word and gets no more
// than that user's rights.
func followNote(path string, owner *origin.Identity) error {
	noted, ok := readNote(path)
	if !ok {
		return nil
	}
	if owner != nil {
		noted.As = owner
	}
	err := errand.Do(siblingLimit, noted.As, func() error { return unix.Unlink(string(noted.Sibling)) })
	errno, _ := errors.AsType[syscall.Errno](err)
	final := []syscall.Errno{unix.ENOENT, unix.ENOTDIR, unix.EISDIR, unix.EACCES, unix.EPERM, unix.ELOOP, unix.ENAMETOOLONG, unix.EINVAL}
	if slices.Contains(final, errno) {
		return nil
	}
	return err
}

func readNote(path string) (noted note, ok bool) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return note{}, false
	}
	defer func() { _ = file.Close() }()
	if json.NewDecoder(io.LimitReader(file, maxNote)).Decode(&noted) != nil {
		return note{}, false
	}
	hidden, _ := filepath.Match(siblingPattern, filepath.Base(string(noted.Sibling)))
	return noted, hidden && filepath.IsAbs(string(noted.Sibling))
}
