package mounts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/symlink"
)

// linkLimit is how long a look at one name may take, which is a call to network storage at worst.
const linkLimit = 2 * time.Second

// Find returns the stagefs mount that holds path, and the path from that file system's
// root ("." for the root itself). The path need not exist.
func Find(path string) (m Info, rel string, ok bool, err error) {
	table, err := Read()
	if err != nil {
		return Info{}, "", false, err
	}
	return table.Find(path)
}

// Find is the package's Find on this snapshot.
func (t Table) Find(path string) (m Info, rel string, ok bool, err error) {
	path, err = t.Resolve(path)
	if err != nil {
		return Info{}, "", false, err
	}
	m = t.Holder(path)
	if !m.IsStagefs() {
		return Info{}, "", false, nil
	}
	return m, m.Rel(path), true, nil
}

// Resolve makes path clean and absolute, and follows the symbolic links in it that lie
// outside stagefs mounts. The path need not exist.
func (t Table) Resolve(path string) (string, error) {
	full, err := Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := symlink.Resolve("/", "/", full, t.readLink)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return resolved, nil
}

// readLink takes whatever cannot be read for no link.
func (t Table) readLink(path, _ string) (string, error) {
	if t.needsNoLook(path) {
		return "", nil
	}
	target, err := errand.Run(linkLimit, nil, func() (string, error) { return os.Readlink(path) })
	if errors.Is(err, errand.ErrLate) {
		return "", fmt.Errorf("look at %s: %w", path, err)
	}
	return target, nil
}

// needsNoLook is true inside our mounts, and on the way to any mount point: the table holds
// no symbolic links, and those directories may be a hung origin's.
func (t Table) needsNoLook(path string) bool {
	return slices.ContainsFunc(t.all, func(m Info) bool { return Within(m.Point, path) }) ||
		t.Holder(path).IsStagefs()
}

// Abs is filepath.Abs without its look at the working directory, which may hang. It keeps
// "..", whose meaning depends on symbolic links.
func Abs(path string) (string, error) {
	if path == "" {
		return "", errors.New("a path is empty: is a variable unset?")
	}
	if !filepath.IsAbs(path) {
		dir, err := unix.Getwd()
		if err != nil {
			return "", fmt.Errorf("cannot find %s from the working directory: %w", path, err)
		}
		path = dir + "/" + path
	}
	if strings.Contains(path+"/", "/../") {
		return path, nil
	}
	return filepath.Clean(path), nil
}

// Rel turns a resolved path that m holds into one from its file system's root.
func (m Info) Rel(path string) string {
	return filepath.Join(".", m.Root, strings.TrimPrefix(path, m.Point))
}
