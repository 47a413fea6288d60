// Package trees turns the values of --stage-in into copies on the cache's disk, for run, prolog and prefetch.
// Showing a copy to a job is left to them.
package trees

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/config"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/symlink"
)

// Tree is a value of --stage-in that has been checked.
type Tree struct {
	Source string // a directory or an archive, with its symbolic links resolved
	At     string // where the job expects the files, likewise; for a directory it is Source
	Name   string // At as it was typed, but absolute
	// Lent, if set, is where a prolog or an outer run shows this tree already.
	Lent string
	// Missing says that At did not exist. Tasks may disagree on that, and still want the same tree.
	Missing bool `json:"-"`
}

// IsArchive tells the two kinds of source apart.
func (t Tree) IsArchive() bool { return t.Source != t.At }

// Holds tells whether path is At or lies in it.
func (t Tree) Holds(path string) bool { return mounts.Within(path, t.At) }

// Refusal is a problem with a tree that no other form of the job would mend.
type Refusal struct{ error }

func (r Refusal) Unwrap() error { return r.error }

// Refuse names the tree in an error.
func (t Tree) Refuse(cause error) error {
	return Refusal{fmt.Errorf("cannot stage in %q: %w", t.Source, cause)}
}

// Stager finds and stages trees for one user.
type Stager struct {
	Settings config.Settings
	User     *origin.Identity // nil unless root acts for someone else
	Limit    time.Duration    // for each look at a path; zero for the settings' timeout
}

func (s Stager) limit() time.Duration { return cmp.Or(s.Limit, s.Settings.Timeout, control.Forever) }

// Find checks the settings' trees, and returns the good ones with the outer first. problems has an
// entry for each value, which is nil for a good one.
func (s Stager) Find(table mounts.Table) (found []Tree, problems []error) {
	values := s.Settings.StageIn
	all := make([]Tree, len(values))
	problems = make([]error, len(values))
	var looks sync.WaitGroup
	for i, value := range values {
		looks.Go(func() {
			all[i], problems[i] = errand.Run(s.limit(), s.User, func() (Tree, error) { return find(value) })
		})
	}
	cache := s.cacheDir(table)
	looks.Wait()
	for i, tree := range all {
		problem := cmp.Or(problems[i], tree.checkAgainst(cache, found))
		isRepeat := slices.ContainsFunc(found, func(other Tree) bool { return other.At == tree.At })
		if problem != nil {
			problems[i] = fmt.Errorf("cannot stage in %q: %w", values[i], problem)
		} else if !isRepeat {
			found = append(found, tree)
		}
	}
	Sort(found)
	return found, problems
}

// Sort puts each tree before those that lie in it.
func Sort(all []Tree) {
	slices.SortFunc(all, func(a, b Tree) int { return strings.Compare(a.At, b.At) })
}

func (s Stager) cacheDir(table mounts.Table) string {
	resolved, _ := table.Resolve(s.Settings.CacheDir)
	return cmp.Or(resolved, s.Settings.CacheDir)
}

// ErrNoExec is why a directory is not staged on such a disk.
var ErrNoExec = errors.New("the cache's disk is mounted noexec. Choose another with --cache-dir")

// NoExec tells whether the cache's disk forbids running programs. A bind cannot lift that.
func (s Stager) NoExec(table mounts.Table) bool { return table.Holder(s.cacheDir(table)).NoExec }

func (t Tree) checkAgainst(cache string, others []Tree) error {
	switch {
	case t.At == "/":
		return errors.New("a tree cannot stand for /. Name the directories that the job reads")
	case t.Holds(cache):
		return fmt.Errorf("%q holds the cache directory %q. Name a directory inside it, or choose another --cache-dir", t.At, cache)
	case mounts.Within(t.At, cache), mounts.Within(t.Source, cache):
		return fmt.Errorf("it is inside the cache directory %q. Choose another --cache-dir", cache)
	}
	for _, other := range others {
		if other.At == t.At && other.Source != t.Source {
			return fmt.Errorf("%q is staged in at %q already. Give each tree a directory of its own", other.Source, t.At)
		}
	}
	return nil
}

// find reads DIR or ARCHIVE=DIR. Either path may have an = of its own, as in year=2024, so what exists decides.
func find(value string) (Tree, error) {
	if asOrigin := config.ParseOrigin(value); asOrigin.ReadOnly { // A tree is all that :ro and :static ask for.
		value = asOrigin.Path
	}
	whole, info, err := look(value)
	if err == nil && info.IsDir() {
		return findDirectory(whole)
	}
	if err == nil {
		err = errors.New("it is not a directory. Say where an archive's files are to show, as in ARCHIVE=DIR")
	}
	for at, char := range value {
		if char != '=' {
			continue
		}
		source, info, failed := look(value[:at])
		switch {
		case errors.Is(failed, fs.ErrPermission):
			err = failed
		case failed != nil:
		case info.Mode().IsRegular():
			return findArchive(source, value[at+1:])
		case info.IsDir():
			err = fmt.Errorf("%q is a directory, which is always shown at its own path. Only an archive takes =DIR", value[:at])
		default:
			err = fmt.Errorf("%q is not a regular file. Save the archive as one first", value[:at])
		}
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		err = fmt.Errorf("%w. Give --stage-in one directory, or one ARCHIVE=DIR", err)
	}
	return Tree{}, err
}

// look takes a relative path from $PWD, which keeps the symbolic links that the job's shell came by.
func look(typed string) (path string, info fs.FileInfo, err error) {
	if filepath.IsLocal(typed) && !strings.HasPrefix(typed, "~") {
		dir, _ := os.Getwd()
		typed = cmp.Or(dir, ".") + "/" + typed
	}
	path, err = config.ParsePath(typed)
	if err == nil {
		info, err = os.Stat(path)
	}
	return path, info, withoutPath(err)
}

func findDirectory(path string) (Tree, error) {
	if err := checkReadable(path + "/."); err != nil {
		return Tree{}, err
	}
	resolved, name, err := resolve(path)
	return Tree{Source: resolved, At: resolved, Name: name}, err
}

func findArchive(path, typedDir string) (t Tree, err error) {
	if err := checkReadable(path); err != nil {
		return t, err
	}
	if typedDir == "" {
		return t, errors.New("no directory follows the =. If a variable names it, check that this is set")
	}
	dir, info, err := look(typedDir)
	t.Missing = dir != "" && errors.Is(err, fs.ErrNotExist)
	if err == nil && !info.IsDir() {
		err = unix.ENOTDIR
	}
	if err != nil && !t.Missing {
		return t, fmt.Errorf("its files cannot be shown at %q: %w. Name a directory after the =", typedDir, err)
	}
	t.Source, _, err = resolve(path)
	if err != nil {
		return t, err
	}
	t.At, t.Name, err = resolve(dir)
	return t, err
}

func checkReadable(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return withoutPath(err)
	}
	return file.Close()
}

// resolve follows the symbolic links in an absolute path, which need not exist. name keeps them, unless
// a ".." makes it depend on them.
func resolve(path string) (resolved, name string, err error) {
	resolved, err = symlink.Resolve("/", "/", path, func(path, _ string) (string, error) {
		target, _ := os.Readlink(path)
		return target, nil
	})
	if filepath.Clean(path) != path {
		return resolved, resolved, err
	}
	return resolved, path, err
}

func withoutPath(err error) error {
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		return failed.Err
	}
	return err
}

// MakeDirectory makes the directory that an archive is bound on, if it was missing.
func (s Stager) MakeDirectory(t Tree) error {
	if !t.Missing {
		return nil
	}
	err := errand.Do(s.limit(), s.User, func() error { return os.MkdirAll(t.At, 0o777) })
	if err != nil {
		return fmt.Errorf("cannot make %q: %w. Name a directory that exists, or that you can make", t.At, withoutPath(err))
	}
	return nil
}
