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

	"stagefs/internal/control"
	"stagefs/internal/errand"
	"stagefs/internal/mounts"
)

// parallelLooks is how many paths are followed at once. Each may take a round trip to the origin.
const parallelLooks = 32

// place is where one of the user's paths leads.
type place struct {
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
	missing []place // those of them that the mount says do not exist
}

// finder follows symbolic links, which a daemon never does. That takes calls into the
// mount, so once one of them hangs it takes the remaining paths as they are written.
type finder struct {
	table   mounts.Table
	limit   time.Duration
	hung    atomic.Bool
	folders sync.Map // as written -> func() (resolved string, err error)
}

// findTargets sorts paths by mount, and gives an error for each that is in none.
func findTargets(paths []string, limit time.Duration) (targets []*target, problems []error) {
	table, err := mounts.Read()
	if err != nil {
		return nil, []error{err}
	}
	f := finder{table: table, limit: limit}
	places := make([]place, len(paths))
	var group errgroup.Group
	group.SetLimit(parallelLooks)
	for i, path := range paths {
		group.Go(func() error {
			places[i] = f.find(path)
			return nil
		})
	}
	_ = group.Wait()

	byDevice := map[string]*target{}
	for _, p := range places {
		if p.err != nil {
			problems = append(problems, p.err)
			continue
		}
		t := byDevice[p.mount.Device]
		if t == nil {
			t = &target{mount: *p.mount}
			byDevice[t.mount.Device], targets = t, append(targets, t)
		}
		t.paths = append(t.paths, p.rel)
		if p.missing {
			t.missing = append(t.missing, p)
		}
	}
	return targets, problems
}

func (f *finder) find(given string) place {
	path, err := f.follow(given)
	// Spreadsheets and editors add quotes and spaces to a list's lines.
	if tidy := strings.Trim(strings.TrimSpace(given), `"`); errors.Is(err, fs.ErrNotExist) && tidy != given {
		if other, failed := f.follow(tidy); failed == nil {
			path, err = other, nil
		}
	}
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil {
		if path, err = f.table.Resolve(given); err != nil {
			return place{err: err}
		}
	}
	m := f.table.Holder(path)
	if !m.IsStagefs() {
		return place{err: notMounted(given, path, missing)}
	}
	return place{given: given, mount: &m, rel: control.Path(m.Rel(path)), missing: missing}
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

func (f *finder) follow(given string) (string, error) {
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
	resolved, err := errand.Run(f.limit, nil, func() (string, error) {
		folder, name := filepath.Split(path)
		resolve := sync.OnceValues(func() (string, error) { return filepath.EvalSymlinks(folder) })
		known, _ := f.folders.LoadOrStore(folder, resolve)
		found, err := known.(func() (string, error))()
		if err != nil {
			return "", err
		}
		found = filepath.Join(found, name)
		if info, err := os.Lstat(found); err != nil || info.Mode()&fs.ModeSymlink == 0 {
			return found, err
		}
		return filepath.EvalSymlinks(found)
	})
	if errors.Is(err, errand.ErrLate) {
		f.hung.Store(true)
	}
	return resolved, err
}
