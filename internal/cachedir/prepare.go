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
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	format     = 1
	formatName = "format"
	// formatLabel comes before the number, so that damage to the file cannot pass for a later format.
	formatLabel = "stagefs cache format "
	mountsName  = "mounts"
	private     = 0o700
)

// Prepare makes the cache directory, or checks that the one there is ours to use. Symbolic
// links in dir have been resolved already, so one found now is refused.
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
		err = writeFormat(dir)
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
	top, err := openFolder(dir)
	if err != nil {
		if info, _ := os.Lstat(dir); info != nil && info.IsDir() && ownerOf(info) != os.Geteuid() {
			return nil, state{}, notOurs(dir, info)
		}
		return nil, state{}, failed(dir, err)
	}
	found, err := judge(top)
	if err != nil {
		_ = top.Close()
		return nil, state{}, err
	}
	return top, found, nil
}

func judge(top *os.File) (state, error) {
	dir := top.Name()
	info, err := top.Stat()
	if err != nil {
		return state{}, failed(dir, err)
	}
	if ownerOf(info) != os.Geteuid() {
		return state{}, notOurs(dir, info)
	}
	version := readFormat(dir)
	if version > format {
		return state{}, Refuse(dir, "a newer stagefs wrote it in format %d, and this one knows format %d", version, format)
	}
	found := state{private: info.Mode().Perm() == private, marked: version == format}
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

func openFolder(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}

// checkContents keeps the daemon, which deletes and overwrites files, out of a folder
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
			info, err := entry.Info()
			switch name := entry.Name(); {
			case name == "lost+found" || err != nil:
			case ownerOf(info) != os.Geteuid():
				return fmt.Errorf("it holds %q, which is owned by another user (uid %d)", name, ownerOf(info))
			// "data" and "index" are common names, but we would have made the folder private.
			case !found.marked && (!ours(top.Name(), name) || !found.private && name != formatName && !startedMeanwhile(top)):
				return fmt.Errorf("it is not a stagefs cache, and it holds %q", name)
			}
		}
	}
}

// startedMeanwhile notices another mount that has made the folder a cache since we looked.
func startedMeanwhile(top *os.File) bool { return readFormat(top.Name()) == format }

var (
	topNames = regexp.MustCompile(`^(format|index(\.loading|\.probe)?|stagefs\.log(\.1)?)$`)
	// innerNames is what each of our folders holds.
	innerNames = map[string]*regexp.Regexp{"data": regexp.MustCompile(`^[0-9a-f]$`), mountsName: idPattern}
)

func ours(dir, name string) bool {
	pattern, isFolder := innerNames[name]
	if !isFolder {
		return topNames.MatchString(name)
	}
	entries, _ := os.ReadDir(filepath.Join(dir, name))
	return !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return !pattern.MatchString(entry.Name()) })
}

// readFormat gives 0 for a file that is missing or damaged.
func readFormat(dir string) int {
	file, err := os.OpenFile(filepath.Join(dir, formatName), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return 0
	}
	defer func() { _ = file.Close() }()
	text, _ := io.ReadAll(io.LimitReader(file, 64))
	digits, labelled := strings.CutPrefix(strings.TrimSpace(string(text)), formatLabel)
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || !labelled {
		return 0
	}
	return int(number)
}

func writeFormat(dir string) error {
	path := filepath.Join(dir, formatName)
	if info, err := os.Lstat(path); err == nil && (!info.Mode().IsRegular() || info.Mode().Perm() != 0o600) {
		_ = os.Remove(path)
	}
	// Without O_TRUNC, mounts that start together never empty what another has written.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	n, err := fmt.Fprintf(file, "%s%d\n", formatLabel, format)
	if err == nil {
		err = file.Truncate(int64(n))
	}
	return errors.Join(err, file.Close())
}
