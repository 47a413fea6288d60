package stageout

import (
	"errors"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// removal is something in the destination that the job no longer has.
type removal struct {
	path    string
	version version // of a file or a link
	isDir   bool
}

// followRemovals removes what the job has removed. No copy may be under way.
func (m *Mirror) followRemovals(local *snapshot, now phase) {
	missing := m.findRemovals(func(r removal) bool { return local.lacks(r.path) })
	since := map[string]time.Time{}
	for _, r := range missing {
		first, seenBefore := m.missingSince[r.path]
		if !seenBefore {
			first = local.taken
		}
		since[r.path] = first
	}
	m.missingSince = since
	if now != ended {
		// What replaces a file has to become quiet, and be copied or renamed, before the file goes.
		missing = slices.DeleteFunc(missing, func(r removal) bool { return local.taken.Sub(since[r.path]) < quietTime })
	}
	if len(missing) > 0 && !m.awaitsReplacement(local) {
		m.remove(missing)
	}
}

// awaitsReplacement reports whether a copy has failed that removals would not make room for.
func (m *Mirror) awaitsReplacement(local *snapshot) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for path, failed := range m.failures {
		_, exists := local.entries[path]
		if exists && !isAnyOf(failed.err, unix.EDQUOT, unix.ENOSPC) && !errors.Is(failed.err, errChanged) {
			return true
		}
	}
	return false
}

// removeObstacles clears the names that have turned from a directory into a file, or the reverse.
func (m *Mirror) removeObstacles(local *snapshot) {
	isObstacle := func(r removal) bool {
		if found, exists := local.entries[r.path]; exists {
			return found.isDirectory() != r.isDir
		}
		for dir := filepath.Dir(r.path); dir != "."; dir = filepath.Dir(dir) {
			if found, exists := local.entries[dir]; exists {
				return !found.isDirectory()
			}
		}
		return false
	}
	if len(m.findRemovals(isObstacle)) > 0 {
		m.awaitIdle() // Copies from an earlier scan may be on their way into such a directory.
		m.remove(m.findRemovals(isObstacle))
	}
}

func (m *Mirror) findRemovals(wanted func(removal) bool) (found []removal) {
	m.mu.Lock()
	defer m.mu.Unlock()
	consider := func(r removal) {
		if r.path != "." && wanted(r) {
			found = append(found, r)
		}
	}
	for path, d := range m.delivered {
		consider(removal{path: path, version: d.version})
	}
	for _, path := range m.destination.knownDirectories() {
		consider(removal{path: path, isDir: true})
	}
	return found
}

// remove takes files first, and then directories from the deepest up.
func (m *Mirror) remove(removals []removal) {
	var files errgroup.Group
	files.SetLimit(copiers)
	var directories []string
	for _, r := range removals {
		if r.isDir {
			directories = append(directories, r.path)
		} else {
			files.Go(func() error { return m.removeFile(r) })
		}
	}
	if files.Wait() != nil {
		return
	}
	slices.Sort(directories)
	for _, path := range slices.Backward(directories) {
		m.conclude(path, m.destination.removeDirectory(path))
	}
}

func (m *Mirror) removeFile(r removal) error {
	if m.ctx.Err() != nil { // The scratch may be on its way out, and that is not the job's doing.
		return m.ctx.Err()
	}
	err := m.destination.removeFile(r.path, r.version)
	m.conclude(r.path, err)
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.delivered, r.path)
	}
	return err
}
