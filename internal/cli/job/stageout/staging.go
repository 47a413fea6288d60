package stageout

import (
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/publish"
)

// notes records temporary directories, so that those of a killed job are removed later.
type notes interface {
	NoteTemporary(path string)
	ForgetTemporary(path string)
}

const (
	// The kernel makes one name at a time in each directory, so many files are spread over several.
	maxStagingDirs    = 8
	namesInStagingDir = 8 // before another is made
)

// staging hands out one round's temporary names. Each is in a temporary directory inside the one that
// its file is meant for, and so inherits that one's group, default ACL, layout and quota.
type staging struct {
	remote remote
	root   string // the destination's absolute path
	notes  notes
	touch  func(origin.Attr) // see [record.touchIfOlder]

	mu     sync.Mutex
	counts map[string]int
	dirs   map[stagingKey]func() (string, error)
	made   []string
}

type stagingKey struct {
	dir    string
	number int
}

func newStaging(r remote, root string, n notes, touch func(origin.Attr)) *staging {
	return &staging{remote: r, root: root, notes: n, touch: touch, counts: map[string]int{}, dirs: map[stagingKey]func() (string, error){}}
}

// nameFor returns a free path, from which a file can be renamed to target.
func (s *staging) nameFor(target string) (string, error) {
	dir := filepath.Dir(target)
	s.mu.Lock()
	count := s.counts[dir]
	s.counts[dir]++
	key := stagingKey{dir, count / namesInStagingDir % maxStagingDirs}
	if s.dirs[key] == nil {
		s.dirs[key] = sync.OnceValues(func() (string, error) { return s.makeDirectory(dir) })
	}
	makeOnce := s.dirs[key]
	s.mu.Unlock()
	temporary, err := makeOnce()
	return filepath.Join(temporary, strconv.Itoa(count)), err
}

func (s *staging) makeDirectory(parent string) (string, error) {
	path := filepath.Join(parent, publish.TemporaryName())
	s.notes.NoteTemporary(filepath.Join(s.root, path))
	s.mu.Lock()
	s.made = append(s.made, path)
	s.mu.Unlock()
	_, err := s.remote.Origin.Mkdir(s.remote.Caller, origin.At(path), origin.Mode{Bits: unix.S_IRWXU})
	return path, err
}

// discard takes whatever has a name out of sight in one step. It goes with the temporary directories.
func (s *staging) discard(path string) error {
	attr, err := s.remote.stat(path)
	if err != nil || attr.Mode == 0 {
		return err
	}
	s.touch(attr)
	temporary, err := s.nameFor(path)
	if err != nil {
		return err
	}
	return s.remote.Replace(publish.Temporary{Path: origin.At(path), Ino: attr.Ino}, origin.At(temporary))
}

// clear removes the temporary directories. One that stays keeps its note.
func (s *staging) clear() {
	r := s.remote
	_ = inParallel(s.made, func(path string) error {
		err := r.remove(path, true)
		if isAnyOf(err, unix.ENOTEMPTY, unix.EEXIST) {
			left, _ := r.survey(path)
			for _, attr := range left {
				s.touch(attr)
			}
			_ = r.removeTree(left)
			err = r.remove(path, true)
		}
		if err == nil {
			s.notes.ForgetTemporary(filepath.Join(s.root, path))
		}
		return nil
	})
}

// leftovers knows the .NAME.previous and .NAME.partial in the directories that this job writes to, so
// that a good save can remove them without a call for each file.
type leftovers struct {
	since int64 // when the job began, by the destination's clock

	mu     sync.Mutex
	listed map[string]bool
	paths  map[string]bool
}

func newLeftovers(since int64) *leftovers {
	return &leftovers{since: since, listed: map[string]bool{}, paths: map[string]bool{}}
}

// learn lists a directory once. It also discards the temporary directories of a node that has died,
// since only a later job on that very node has their notes.
func (l *leftovers) learn(s *staging, dir string) {
	l.mu.Lock()
	listed := l.listed[dir]
	l.listed[dir] = true
	l.mu.Unlock()
	if listed {
		return
	}
	entries, _ := s.remote.Origin.List(s.remote.Caller, origin.At(dir))
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name)
		if publish.IsTemporary(entry.Name) {
			attr, _ := s.remote.stat(path)
			if attr.IsDir() && time.Duration(l.since-attr.Ctime) > abandonedAfter {
				_ = s.discard(path)
			}
		} else if publish.IsAside(entry.Name) {
			l.add(path)
		}
	}
}

func (l *leftovers) add(path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.paths[path] = true
}

func (l *leftovers) has(path string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.paths[path]
}

// take returns those of a name, and forgets them.
func (l *leftovers) take(target string) (paths []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.paths) == 0 {
		return nil
	}
	for _, path := range []string{beside(target, publish.PreviousName), beside(target, publish.PartialName)} {
		if l.paths[path] {
			paths = append(paths, path)
			delete(l.paths, path)
		}
	}
	return paths
}

// beside gives the path of a name that is made from the last part of another.
func beside(path string, name func(target string) string) string {
	return filepath.Join(filepath.Dir(path), name(filepath.Base(path)))
}
