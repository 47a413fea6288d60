package cachedir

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/service/control"
	"stagefs/internal/service/errand"
)

const (
	notePrefix       = "save-"
	temporaryPattern = ".stagefs-*.tmp"
	unlinkLimit      = 2 * time.Second
)

// note says which temporary file to remove if its save never finishes.
type note struct {
	Temporary control.Path     `json:"sibling"` // Every release reads this key.
	As        *origin.Identity `json:"as,omitempty"`
}

func noteName(key string) string { return notePrefix + url.PathEscape(key) }

// NoteSave records a temporary file's absolute path in a mount's directory, in place of any
// note under the same key. A mount without a directory (nil) keeps no notes.
func NoteSave(directory *os.File, key, temporary string, as *origin.Identity) error {
	if directory == nil {
		return nil
	}
	text, err := json.Marshal(note{Temporary: control.Path(temporary), As: as})
	if err != nil {
		return err
	}
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC | unix.O_NOFOLLOW | unix.O_CLOEXEC
	var fd int
	err = whileOpen(directory, func(dir int) (err error) {
		fd, err = unix.Openat(dir, noteName(key), flags, 0o600)
		return err
	})
	if err != nil {
		return fmt.Errorf("note the save of %s: %w", temporary, err)
	}
	file := os.NewFile(uintptr(fd), noteName(key))
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

// ForgetSave removes the note of a save that was published or discarded.
func ForgetSave(directory *os.File, key string) {
	if directory != nil {
		_ = whileOpen(directory, func(dir int) error { return unix.Unlinkat(dir, noteName(key), 0) })
	}
}

// whileOpen keeps a directory's descriptor from being closed and reused during a call. A copy that
// was given up on a hung origin can go on after its mount has ended.
func whileOpen(directory *os.File, call func(dir int) error) error {
	raw, err := directory.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = call(int(fd)) })
	return errors.Join(closed, err)
}

// removeNotedFile removes the temporary file that the note at path names. It gives an error only if
// a later try may succeed. When owner is set, that user could have written anything into the note,
// so the file is removed with that user's rights.
func removeNotedFile(path string, owner *origin.Identity) error {
	noted, ok := readNote(path)
	if !ok {
		return nil
	}
	if owner != nil {
		noted.As = owner
	}
	err := errand.Do(unlinkLimit, noted.As, func() error { return unix.Unlink(string(noted.Temporary)) })
	errno, _ := errors.AsType[syscall.Errno](err)
	final := []syscall.Errno{unix.ENOENT, unix.ENOTDIR, unix.EISDIR, unix.EACCES, unix.EPERM, unix.ELOOP, unix.ENAMETOOLONG, unix.EINVAL}
	if slices.Contains(final, errno) {
		return nil
	}
	return err
}

// readNote accepts only a note that names a temporary file, so a damaged one removes nothing else.
func readNote(path string) (noted note, ok bool) {
	if readJSON(path, &noted) != nil {
		return note{}, false
	}
	isTemporary, _ := filepath.Match(temporaryPattern, filepath.Base(string(noted.Temporary)))
	return noted, isTemporary && filepath.IsAbs(string(noted.Temporary))
}
