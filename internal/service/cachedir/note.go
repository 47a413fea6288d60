package cachedir

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/errand"
)

const (
	notePrefix       = "save-"
	temporaryPattern = ".stagefs-*.tmp"
	savePrefix       = ".stagefs-save-"
	partialPattern   = ".*.partial"
	unlinkLimit      = 2 * time.Second
	// renewalLimit is how much newer than its note a save's file can be. A live save renews its note twice a minute.
	renewalLimit = 90 * time.Second
)

// Note says what to do with a temporary file on an origin if its writer's job is killed.
type Note struct {
	Temporary control.Path     `json:"sibling"`           // its absolute path; the key is part of the cache's format
	Partial   control.Path     `json:"partial,omitempty"` // its new name in that directory; without one it is removed
	As        *origin.Identity `json:"as,omitempty"`
}

func noteName(key string) string { return notePrefix + url.PathEscape(key) }

// NoteSave writes a note in a mount's directory, in place of any
// note under the same key. A mount without a directory (nil) keeps no notes.
func NoteSave(directory *os.File, key string, note Note) error {
	if directory == nil {
		return nil
	}
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_NOFOLLOW | unix.O_CLOEXEC
	var fd int
	err = whileOpen(directory, func(dir int) (err error) {
		fd, err = unix.Openat(dir, noteName(key), flags, 0o600)
		return err
	})
	if err != nil {
		return fmt.Errorf("note the save of %s: %w", note.Temporary, err)
	}
	file := os.NewFile(uintptr(fd), noteName(key))
	// The file is not truncated first, or a kill just then would leave no note at all.
	_, err = file.Write(text)
	return errors.Join(err, file.Truncate(int64(len(text))), file.Close())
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

// followNote removes the temporary file that the note at path names, or keeps it under the name that
// it returns. It gives an error only if a later try may succeed. When owner is set, that user could
// have written anything into the note, so it is followed with that user's rights.
func followNote(path string, owner *origin.Identity) (kept string, err error) {
	note, ok := readNote(path)
	written, err := os.Lstat(path)
	if !ok || err != nil {
		return "", nil
	}
	if owner != nil {
		note.As = owner
	}
	kept, err = errand.Run(unlinkLimit, note.As, func() (string, error) { return note.follow(written.ModTime()) })
	errno, _ := errors.AsType[syscall.Errno](err)
	final := []syscall.Errno{
		unix.ENOENT, unix.ENOTDIR, unix.EISDIR, unix.EACCES, unix.EPERM, unix.ELOOP, unix.ENAMETOOLONG, unix.EINVAL,
		unix.ENOSYS, unix.EOPNOTSUPP, unix.EXDEV,
	}
	if slices.Contains(final, errno) {
		return "", nil
	}
	return kept, err
}

func (n Note) follow(written time.Time) (kept string, err error) {
	temporary := string(n.Temporary)
	var stat unix.Stat_t
	if err := unix.Lstat(temporary, &stat); err != nil {
		return "", err
	}
	// Every save of one name uses the same temporary file, so this may be another node's by now.
	isSave := strings.HasPrefix(filepath.Base(temporary), savePrefix)
	if isSave && time.Unix(stat.Ctim.Unix()).Sub(written) > renewalLimit {
		return "", nil
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR && !isSave { // Stage-out's copies, of which the node has the originals.
		return "", os.RemoveAll(temporary)
	}
	if n.Partial == "" || stat.Size == 0 {
		return "", unix.Unlink(temporary)
	}
	partial := filepath.Join(filepath.Dir(temporary), string(n.Partial))
	if err := unix.Rename(temporary, partial); err != nil {
		return "", err
	}
	return partial, nil
}

// readNote accepts only a note that names a temporary file and a partial one, so a damaged note harms nothing else.
func readNote(path string) (note Note, ok bool) {
	if readJSON(path, &note) != nil {
		return Note{}, false
	}
	isTemporary, _ := filepath.Match(temporaryPattern, filepath.Base(string(note.Temporary)))
	isPartial, _ := filepath.Match(partialPattern, string(note.Partial))
	return note, isTemporary && filepath.IsAbs(string(note.Temporary)) && (isPartial || note.Partial == "")
}
