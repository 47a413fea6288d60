package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// parallelLooks is how many paths are followed at once. Each may take a round trip to the origin.
const parallelLooks = 32

// location is where one of the user's paths leads.
type location struct {
	given   string
	mount   *mounts.Info
	rel     control.Path
	missing bool
	err     error
}

// target is the paths that lead into one mount.
type target struct {
	mount   mounts.Info
	paths   []control.Path
	missing []location // those of them that the mount says do not exist
}

// finder follows symbolic links, which a server never does. That takes calls into the
// mount, so once one of them hangs it takes the remaining paths as they are written.
type finder struct {
	table   mounts.Table
	limit   time.Duration
	hung    atomic.Bool
	parents sync.Map // as written -> func() (resolved string, err error)
}

// findTargets sorts paths by mount, and gives an error for each that is in none.
func findTargets(paths []string, limit time.Duration) (targets []*target, problems []error) {
	table, err := mounts.Read()
	if err != nil {
		return nil, []error{err}
	}
	f := finder{table: table, limit: limit}
	locations := make([]location, len(paths))
	var group errgroup.Group
	group.SetLimit(parallelLooks)
	for i, path := range paths {
		group.Go(func() error {
			locations[i] = f.find(path)
			return nil
		})
	}
	_ = group.Wait()

	byDevice := map[string]*target{}
	for _, p := range locations {
		if p.err != nil {
			problems = append(problems, p.err)
			continue
		}
		t := byDevice[p.mount.Device]
		if t == nil {
			t = &target{mount: *p.mount}
			byDevice[t.mount.Device] = t
			targets = append(targets, t)
		}
		t.paths = append(t.paths, p.rel)
		if p.missing {
			t.missing = append(t.missing, p)
		}
	}
	return targets, problems
}

func (f *finder) find(given string) location {
	if strings.ContainsRune(given, 0) || len(given) > control.MaxPathList/2 { // No message could carry it.
		return location{err: fmt.Errorf("%.200q does not exist", given)}
	}
	path, err := f.resolve(given)
	// Spreadsheets and editors add quotes and spaces to a list's lines.
	tidy := strings.Trim(strings.TrimSpace(given), `"`)
	if errors.Is(err, fs.ErrNotExist) && tidy != given {
		if other, failed := f.resolve(tidy); failed == nil {
			path, err = other, nil
		}
	}
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil {
		path, err = f.table.Resolve(given)
		if err != nil {
			return location{err: err}
		}
	}
	m := f.table.Holder(path)
	if !m.IsStagefs() {
		return location{err: notMounted(given, path, missing)}
	}
	return location{given: given, mount: &m, rel: control.Path(m.Rel(path)), missing: missing}
}

func notMounted(given, path string, missing bool) error {
	if missing {
		return fmt.Errorf("%q does not exist", given)
	}
	if full, _ := mounts.Abs(given); full != path {
		return fmt.Errorf("%q leads to %q, which is not in a stagefs mount", given, path)
	}
	return fmt.Errorf("%q is not in a stagefs mount. Give its path under the mount point", given)
}

// resolve follows the symbolic links in a path, within the finder's time limit.
func (f *finder) resolve(given string) (string, error) {
	path, err := mounts.Abs(given)
	if err != nil {
		return "", err
	}
	if m := f.table.Holder(path); m.IsStagefs() && m.Point == path {
		return path, nil
	}
	if f.hung.Load() {
		return "", errand.ErrLate
	}
	resolved, err := errand.Run(f.limit, nil, func() (string, error) { return f.evalSymlinks(path) })
	if errors.Is(err, errand.ErrLate) {
		f.hung.Store(true)
	}
	return resolved, err
}

// evalSymlinks is filepath.EvalSymlinks that resolves each parent directory only once, since a
// long list has many paths in the same one.
func (f *finder) evalSymlinks(path string) (string, error) {
	parent, name := filepath.Split(path)
	resolveParent := sync.OnceValues(func() (string, error) { return filepath.EvalSymlinks(parent) })
	known, _ := f.parents.LoadOrStore(parent, resolveParent)
	dir, err := known.(func() (string, error))()
	if err != nil {
		return "", err
	}
	found := filepath.Join(dir, name)
	info, err := os.Lstat(found)
	if err != nil || info.Mode()&fs.ModeSymlink == 0 {
		return found, err
	}
	return filepath.EvalSymlinks(found)
}
