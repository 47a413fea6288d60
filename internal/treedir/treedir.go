// Package treedir is the format of staged trees on the disk. The ledger and the jobs share it.
//
//	trees/KEY-N/     generation N of the tree with that key; its mtime is its last use
//	  note           a JSON [Note]; once the generation has its name, only the ledger writes it
//	  files/         what a job is shown
//	  manifest       what the job checks it by; it is written last, when the files are on the disk
//	  holder-*       a symbolic link, which holds the generation while its target exists
//	trees/draft-*/   a generation that has no name yet
//
// A job holds a generation by a shared flock, and whoever removes one takes an exclusive flock. So a
// hold needs no daemon, and ends with its process. A generation is held from before it has its name
// until it has its manifest, so one with neither a holder nor a manifest will never be whole.
package treedir

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/rmtree"
)

// Name is the name of the trees' directory in the cache directory.
const Name = "trees"

// Names matches what that directory holds.
var Names = regexp.MustCompile(`^([0-9a-f]+-[0-9]+|draft-[0-9]+)$`)

const (
	noteName     = "note"
	manifestName = "manifest"
	holderPrefix = "holder-"
)

// Size is an amount of blocks, in bytes, and of inodes.
type Size struct {
	Bytes int64 `json:"bytes"`
	Files int64 `json:"files"`
}

// Plus is the sum of two sizes.
func (s Size) Plus(other Size) Size { return Size{s.Bytes + other.Bytes, s.Files + other.Files} }

// Minus is their difference, which may be negative.
func (s Size) Minus(other Size) Size { return Size{s.Bytes - other.Bytes, s.Files - other.Files} }

// None reports whether neither part is above zero, as when a shortfall is covered.
func (s Size) None() bool { return s.Bytes <= 0 && s.Files <= 0 }

// Free is what the disk of a directory has left for plain users. A disk that fails has nothing left.
func Free(dir string) Size {
	var disk unix.Statfs_t
	_ = unix.Statfs(dir, &disk)
	return Size{Bytes: int64(disk.Bavail) * disk.Frsize, Files: int64(min(disk.Ffree, math.MaxInt64/4))}
}

// Usage is the room of a generation. Each size includes the next.
type Usage struct {
	Reserved Size `json:"reserved"`
	Taken    Size `json:"taken"`  // written, or about to be
	Shared   Size `json:"shared"` // hard links to the files of Note.Base
	// Regular is how many files users are told that it has. It is known when all are there.
	Regular int64 `json:"regular,omitempty"`
}

// Note is what the ledger knows of a generation. Paths are bytes, since JSON's strings hold only UTF-8.
type Note struct {
	Source []byte `json:"source"`
	At     []byte `json:"at"`             // the directory that it was made to stand for
	Base   string `json:"base,omitempty"` // the name of an earlier generation
	Usage
}

// Generation is the path of a generation's directory.
type Generation string

// Named is the generation of that name in a cache directory.
func Named(cacheDir, name string) Generation {
	return Generation(filepath.Join(cacheDir, Name, filepath.Base(name)))
}

// List returns a cache's generations. Those of one key are together, with the newest first.
func List(cacheDir string) ([]Generation, error) {
	entries, err := os.ReadDir(filepath.Join(cacheDir, Name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var all []Generation
	for _, entry := range entries {
		if Names.MatchString(entry.Name()) {
			all = append(all, Named(cacheDir, entry.Name()))
		}
	}
	slices.SortFunc(all, func(a, b Generation) int {
		return cmp.Or(cmp.Compare(a.Key(), b.Key()), cmp.Compare(b.Number(), a.Number()))
	})
	return all, err
}

// Begin makes a generation, and holds it. It gives [fs.ErrExist] if the caller has lost a race, and
// should look again: another job has taken that number, or the ledger has taken the draft for a dead one.
func Begin(cacheDir, key string, number int, note Note) (Generation, *os.File, error) {
	trees := filepath.Join(cacheDir, Name)
	if err := os.Mkdir(trees, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", nil, err
	}
	path, err := os.MkdirTemp(trees, "draft-")
	if err != nil {
		return "", nil, err
	}
	draft := Generation(path)
	named := Named(cacheDir, fmt.Sprint(key, "-", number))
	hold, err := draft.Hold()
	if err == nil {
		err = draft.WriteNote(note)
	}
	if err == nil {
		err = unix.Rename(string(draft), string(named)) // It replaces no directory that has a note.
	}
	if err == nil {
		return named, hold, nil
	}
	_ = hold.Close()
	draft.Remove()
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) {
		err = fs.ErrExist
	}
	return "", nil, err
}

// Name is unique in its cache.
func (g Generation) Name() string { return filepath.Base(string(g)) }

// Key is the same for all generations of a tree.
func (g Generation) Key() string {
	key, _, _ := strings.Cut(g.Name(), "-")
	return key
}

// Number is higher for a later generation.
func (g Generation) Number() int {
	_, digits, _ := strings.Cut(g.Name(), "-")
	number, _ := strconv.Atoi(digits)
	return number
}

// Files is the path of the tree itself.
func (g Generation) Files() string { return g.path("files") }

// Manifest is the path of the file that makes it whole.
func (g Generation) Manifest() string { return g.path(manifestName) }

func (g Generation) path(name string) string { return filepath.Join(string(g), name) }

// Whole reports whether it has been finished, and its removal has not begun.
func (g Generation) Whole() bool {
	_, err := os.Lstat(g.Manifest())
	return err == nil
}

// Used is when it was last touched, or zero if it is gone.
func (g Generation) Used() time.Time {
	info, err := os.Lstat(string(g))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// Touch records a use. Its maker also shows by this that it is running.
func (g Generation) Touch() error {
	now := time.Now()
	return os.Chtimes(string(g), now, now)
}

// ReadNote fails for a note that is missing or damaged.
func (g Generation) ReadNote() (note Note, err error) {
	text, err := os.ReadFile(g.path(noteName))
	if err == nil {
		err = json.Unmarshal(text, &note)
	}
	return note, err
}

// WriteNote replaces the note in one step. It does not sync: a generation's maker does that for all of it.
func (g Generation) WriteNote(note Note) error {
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}
	return g.replace(noteName, text)
}

// WriteManifest makes the generation whole.
func (g Generation) WriteManifest(content []byte) error { return g.replace(manifestName, content) }

func (g Generation) replace(name string, content []byte) error {
	next := g.path(name + ".new")
	if err := os.WriteFile(next, content, 0o600); err != nil {
		return err
	}
	return os.Rename(next, g.path(name))
}

// Hold keeps the generation until the file is closed. It gives EWOULDBLOCK during a removal, and for
// the instant that [Generation.Held] takes.
func (g Generation) Hold() (*os.File, error) { return g.lock(unix.LOCK_SH) }

// HoldWhileExists keeps a generation that is held now for as long as there is something at path.
func (g Generation) HoldWhileExists(path string) error {
	return os.Symlink(path, g.path(holderPrefix+rand.Text()))
}

func (g Generation) lock(kind int) (*os.File, error) {
	dir, err := os.OpenFile(string(g), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), kind|unix.LOCK_NB); err != nil {
		_ = dir.Close()
		return nil, err
	}
	return dir, nil
}

// lockIfIdle returns nil if the generation is held, or if that cannot be told.
func (g Generation) lockIfIdle() *os.File {
	dir, err := g.lock(unix.LOCK_EX)
	if err != nil {
		return nil
	}
	names, err := dir.Readdirnames(0)
	if err != nil || slices.ContainsFunc(names, g.isLiveHolder) {
		_ = dir.Close()
		return nil
	}
	return dir
}

// isLiveHolder also removes a holder whose target has gone.
func (g Generation) isLiveHolder(name string) bool {
	if !strings.HasPrefix(name, holderPrefix) {
		return false
	}
	_, err := os.Stat(g.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		_ = os.Remove(g.path(name))
		return false
	}
	return true
}

// Held reports whether anyone is making, using or removing the generation.
func (g Generation) Held() bool {
	dir := g.lockIfIdle()
	if dir == nil {
		return !g.Used().IsZero()
	}
	_ = dir.Close()
	return false
}

// Remove removes a generation that is not held, and reports whether it is gone.
func (g Generation) Remove() (gone bool) {
	if dir := g.lockIfIdle(); dir != nil {
		defer dir.Close()
		_ = os.Remove(g.Manifest())
		// The note goes last, so that what a kill leaves is still charged.
		rmtree.In(dir, filepath.Base(g.Files()))
		names, _ := os.ReadDir(string(g))
		for _, entry := range names {
			rmtree.In(dir, entry.Name())
		}
		_ = unix.Rmdir(string(g))
	}
	return g.Used().IsZero()
}
