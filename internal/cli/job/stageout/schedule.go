package stageout

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

const (
	copiers = 64
	// copiersInDirectory is low because the kernel makes and renames one name at a time in each
	// directory. More copiers would only wait there, while other directories stood idle.
	copiersInDirectory = 4
)

// task is one thing to deliver.
type task struct {
	path    string
	version version
	certain bool
	// earlier is where the destination may have this content already: at path itself, or under the
	// name that the job has renamed it from. It is empty if there is no such place.
	earlier string
}

// startCopies queues what is ready in a snapshot, and does not wait for it.
func (m *Mirror) startCopies(local *snapshot, now phase) {
	m.removeObstacles(local)
	tasks := m.chooseTasks(local, now)
	slices.SortFunc(tasks, func(a, b task) int {
		return cmp.Or(a.version.changed().Compare(b.version.changed()), strings.Compare(a.path, b.path))
	})
	var order []string
	byDirectory := map[string][]task{}
	for _, t := range tasks {
		dir := filepath.Dir(t.path)
		if byDirectory[dir] == nil {
			order = append(order, dir)
		}
		byDirectory[dir] = append(byDirectory[dir], t)
	}
	go func() {
		for _, dir := range order {
			m.startCopiers(byDirectory[dir], local)
		}
	}()
}

func (m *Mirror) startCopiers(tasks []task, local *snapshot) {
	queue := make(chan task, len(tasks))
	for _, t := range tasks {
		queue <- t
	}
	close(queue)
	for range min(copiersInDirectory, len(tasks)) {
		m.slots <- struct{}{}
		go func() {
			defer func() { <-m.slots }()
			for t := range queue {
				m.carryOut(t, local)
			}
		}()
	}
}

// chooseTasks marks the paths of its tasks as busy.
func (m *Mirror) chooseTasks(local *snapshot, now phase) (tasks []task) {
	m.mu.Lock()
	defer m.mu.Unlock()
	oldNames := map[uint64]string{} // by inode
	for path, d := range m.delivered {
		if local.lacks(path) && !m.isBusyLocked(path) {
			oldNames[d.version.inode] = path
		}
	}
	for path, found := range local.entries {
		t, ready := m.taskForLocked(path, found, local, now)
		if !ready {
			continue
		}
		if oldName, renamed := oldNames[found.inode]; renamed && !found.isDirectory() {
			t.earlier = oldName
			m.busy[oldName] = t
			delete(oldNames, found.inode)
		}
		m.busy[path] = t
		tasks = append(tasks, t)
	}
	return tasks
}

func (m *Mirror) taskForLocked(path string, found version, local *snapshot, now phase) (t task, ready bool) {
	mustPause := now != ended && local.taken.Before(m.failures[path].retry)
	if m.isBusyLocked(path) || mustPause || m.hasArrivedLocked(path, found) || m.isObstructedLocked(path, found) {
		return task{}, false
	}
	t = task{path: path, version: found, certain: true}
	last, wasDelivered := m.delivered[path]
	if wasDelivered {
		t.earlier = path
	}
	if now == ended {
		return t, true
	}
	quiet := local.taken.Sub(found.changed()) >= quietTime
	if !quiet && now == running {
		return task{}, false
	}
	closed := !found.isRegular() || !isOpenForWriting(filepath.Join(local.root, path))
	t.certain = quiet && closed
	isNews := !wasDelivered || last.version != found
	worthHurrying := now == hurrying && isNews && (quiet || closed)
	return t, t.certain || worthHurrying
}

// isObstructedLocked reports whether a file or a link of ours is, or is about to be, where the path
// needs a directory. A link would lead the copy elsewhere.
func (m *Mirror) isObstructedLocked(path string, found version) bool {
	if !found.isDirectory() {
		path = filepath.Dir(path)
	}
	for ; path != "."; path = filepath.Dir(path) {
		_, delivered := m.delivered[path]
		t, busy := m.busy[path]
		if delivered || busy && !t.version.isDirectory() {
			return true
		}
	}
	return false
}

func (m *Mirror) hasArrivedLocked(path string, found version) bool {
	if found.isDirectory() {
		_, known := m.destination.lookUpDirectory(path)
		return known
	}
	last := m.delivered[path]
	return last.certain && last.version == found
}

// release ends a task's hold on its paths.
func (m *Mirror) release(t task) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.busy, t.path)
	delete(m.busy, t.earlier)
	if len(m.busy) == 0 {
		notify(m.idle)
	}
}
