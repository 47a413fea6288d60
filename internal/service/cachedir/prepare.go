package cachedir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/internal/cacheformat"
	"stagefs/internal/treedir"
)

const (
	mountsName = "mounts"
	private    = 0o700
)

// Prepare makes the cache directory, or checks that the one there is ours to use. Symbolic
// links in dir have been resolved already, so one found now is refused. It leaves an older
// format as it is: only the daemon raises that.
func Prepare(dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return failed(dir, err)
	}
	if err := os.Mkdir(dir, private); err != nil && !errors.Is(err, fs.ErrExist) {
		return failed(dir, err)
	}
	top, found, err := inspect(dir)
	if err != nil {
		return err
	}
	defer top.Close()
	if !found.private {
		err = top.Chmod(private)
	}
	if err == nil && !found.marked {
		err = cacheformat.Mark(dir)
	}
	if err != nil {
		return failed(dir, err)
	}
	return nil
}

// Inspect says what Prepare would have against a directory that exists, and changes nothing.
func Inspect(dir string) error {
	top, _, err := inspect(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return top.Close()
}

// state is how much of Prepare's work is done already.
type state struct{ private, marked bool }

func inspect(dir string) (*os.File, state, error) {
	top, err := openDirectory(dir)
	if err != nil {
		info, _ := os.Lstat(dir)
		if info != nil && info.IsDir() && ownerOf(info) != os.Geteuid() {
			return nil, state{}, notOurs(dir, info)
		}
		return nil, state{}, failed(dir, err)
	}
	found, err := inspectOpen(top)
	if err != nil {
		_ = top.Close()
		return nil, state{}, err
	}
	return top, found, nil
}

func inspectOpen(top *os.File) (state, error) {
	dir := top.Name()
	info, err := top.Stat()
	if err != nil {
		return state{}, failed(dir, err)
	}
	if ownerOf(info) != os.Geteuid() {
		return state{}, notOurs(dir, info)
	}
	version := cacheformat.Read(dir)
	if version > cacheformat.Current {
		return state{}, Refuse(dir, "a newer stagefs wrote it in format %d, and this one knows format %d", version, cacheformat.Current)
	}
	found := state{private: info.Mode().Perm() == private, marked: version != 0}
	if !found.private || !found.marked {
		if err := checkContents(top, found); err != nil {
			return state{}, failed(dir, err)
		}
	}
	return found, nil
}

func notOurs(dir string, info fs.FileInfo) error {
	return Refuse(dir, "it is owned by another user (uid %d)", ownerOf(info))
}

func openDirectory(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}

// checkContents keeps the daemon, which deletes and overwrites files, out of a directory
// of someone's files. A cache that a cleaner has partly wiped passes.
func checkContents(top *os.File, found state) error {
	for {
		entries, err := top.ReadDir(64)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, entry := range entries {
			name := entry.Name()
			info, err := entry.Info()
			switch {
			case name == "lost+found" || err != nil:
			case ownerOf(info) != os.Geteuid():
				return fmt.Errorf("it holds %q, which is owned by another user (uid %d)", name, ownerOf(info))
			case !found.marked && !couldBeOurs(top.Name(), name, found.private):
				return fmt.Errorf("it is not a stagefs cache, and it holds %q", name)
			}
		}
	}
}

// couldBeOurs reports whether stagefs could have made an entry of a directory that had no format file.
func couldBeOurs(dir, name string, isPrivate bool) bool {
	if !isCacheName(dir, name) {
		return false
	}
	// "data" and "index" are common names, but we would have made the directory private.
	if isPrivate || name == cacheformat.FileName {
		return true
	}
	// Another mount may have made the directory a cache since we looked.
	return cacheformat.Read(dir) != 0
}

var (
	topNames = regexp.MustCompile(`^(format|origins|index(\.loading|\.probe)?|stagefs\.log(\.1)?)$`)
	// innerNames is what each of our directories holds.
	innerNames = map[string]*regexp.Regexp{"data": regexp.MustCompile(`^[0-9a-f]$`), mountsName: idPattern, treedir.Name: treedir.Names}
)

// isCacheName reports whether a cache has an entry of that name, with names like those inside it.
func isCacheName(dir, name string) bool {
	pattern, isDirectory := innerNames[name]
	if !isDirectory {
		return topNames.MatchString(name)
	}
	entries, _ := os.ReadDir(filepath.Join(dir, name))
	return !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return !pattern.MatchString(entry.Name()) })
}
