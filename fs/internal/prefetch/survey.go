package prefetch

import (
	"errors"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// largeFile is the size above which a file needs one of largeWorkers.
const largeFile = 4 * cache.ChunkSize

// survey is the source that finds a plan's files. It goes depth first, so it holds few listings at a time.
//
// It works in rounds. The first visits the paths that the user has named, and each later one the
// targets of the symbolic links that the last has found. So no file is counted twice, and loops end.
type survey struct {
	caller origin.Caller
	memory *memoryAccount
	// fail is told of each path that cannot be visited, with no mutex held.
	fail func(path string, err error)

	mu        sync.Mutex
	roots     []string  // what the rounds have started from, sorted
	unvisited []string  // those of this round that are still to come, in the user's order
	followUps []hint    // for the directories and links that have just been found
	listings  []*cursor // the directories that have names left, the deepest last
	targets   map[string]bool

	// A large directory waits until the survey holds no other listing.
	largeDirs    []hint
	listingLarge bool

	small, large packedPaths
	files, bytes int64
	leftOut      int64 // files that are counted, but whose paths there was no memory for
}

// cursor is a place in a directory's listing.
type cursor struct {
	dir     string
	listing *inode.Listing
	cookie  uint64
	bytes   int // what the listing has taken of the plan's memory
}

func (c *cursor) advance() (path string, ok bool) {
	for entry := range c.listing.After(c.cookie) {
		c.cookie = entry.Cookie
		return join(c.dir, entry.Name), true
	}
	return "", false
}

// beginRound leaves out the paths that are named twice, lie below another, or were covered by an earlier round.
func (s *survey) beginRound(paths []string) {
	if !s.memory.take(2 * stringHeader * len(paths)) {
		s.fail(paths[0], errPlanMemory)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	named := slices.Clone(paths)
	slices.Sort(named)
	seen := make([]bool, len(named))
	for _, path := range paths {
		at, _ := slices.BinarySearch(named, path)
		if !seen[at] && !s.isRoot(path) && !liesBelowAny(path, named) && !liesBelowAny(path, s.roots) {
			s.unvisited = append(s.unvisited, path)
		}
		seen[at] = true
	}
	s.roots = append(s.roots, s.unvisited...)
	slices.Sort(s.roots)
}

func (s *survey) isRoot(path string) bool {
	_, found := slices.BinarySearch(s.roots, path)
	return found
}

func liesBelowAny(path string, sorted []string) bool {
	for path != "." {
		path, _ = split(path)
		if _, found := slices.BinarySearch(sorted, path); found {
			return true
		}
	}
	return false
}

// endRound gives the targets of the links that the round has found.
func (s *survey) endRound() (targets []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for target := range s.targets {
		targets = append(targets, target)
	}
	clear(s.targets)
	return targets
}

func (s *survey) isEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.followUps)+len(s.listings)+len(s.largeDirs)+len(s.unvisited) == 0
}

func (s *survey) next() (hint, supply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.followUps) > 0 {
		h := s.followUps[0]
		s.followUps = slices.Delete(s.followUps, 0, 1)
		return h, ready
	}
	for len(s.listings) > 0 {
		last := len(s.listings) - 1
		path, ok := s.listings[last].advance()
		if !ok {
			s.memory.giveBack(s.listings[last].bytes)
			s.listings = slices.Delete(s.listings, last, last+1)
		} else if !s.isRoot(path) { // Otherwise an earlier round has been there.
			return s.hint(stat, path, s.found), ready
		}
	}
	if len(s.largeDirs) > 0 && !s.listingLarge {
		h := s.largeDirs[0]
		s.largeDirs = s.largeDirs[1:]
		s.listingLarge = true
		return h, ready
	}
	if len(s.unvisited) == 0 {
		return hint{}, exhausted
	}
	path := s.unvisited[0]
	s.unvisited = s.unvisited[1:]
	return s.hint(stat, path, s.found), ready
}

// hint returns a hint whose outcome goes to handle, with the mutex held.
func (s *survey) hint(what action, path string, handle func(path string, result outcome) error) hint {
	return hint{action: what, path: path, caller: s.caller, done: func(result outcome) {
		s.mu.Lock()
		err := handle(path, result)
		// A name may go between the listing and its lookup. Only one that was asked for must be there.
		vanished := origin.Missing(err) && !s.isRoot(path)
		s.mu.Unlock()
		if err != nil && !vanished {
			s.fail(path, err)
		}
	}}
}

func (s *survey) found(path string, result outcome) error {
	switch {
	case result.err != nil:
		return result.err
	case result.attr.IsDir() && result.attr.Size > largeDirectory:
		return s.addLargeDirectory(path, 0)
	case result.attr.IsDir():
		s.followUps = append(s.followUps, s.listHint(path, s.listed))
	case result.attr.Kind() == syscall.S_IFLNK:
		s.followUps = append(s.followUps, s.hint(resolve, path, s.resolved))
	case result.attr.IsRegular():
		s.addFile(path, result.attr.Size)
	}
	return nil
}

// listHint measures the listing before handle takes the mutex, which programs' requests wait for.
func (s *survey) listHint(dir string, handle func(dir string, result outcome) error) hint {
	h := s.hint(list, dir, handle)
	done := h.done
	h.done = func(result outcome) {
		if result.err == nil {
			result.size = memoryOf(result.listing)
		}
		done(result)
	}
	return h
}

func memoryOf(listing *inode.Listing) (bytes int64) {
	for entry := range listing.After(0) {
		bytes += int64(len(entry.Name) + stringHeader)
	}
	return bytes
}

func (s *survey) addLargeDirectory(dir string, offset uint64) error {
	h := s.listHint(dir, func(dir string, result outcome) error {
		s.listingLarge = false
		return s.listed(dir, result)
	})
	h.offset = offset
	if !s.memory.take(len(dir) + int(unsafe.Sizeof(h))) {
		return errPlanMemory
	}
	s.largeDirs = append(s.largeDirs, h)
	return nil
}

func (s *survey) listed(dir string, result outcome) error {
	if result.err != nil {
		return result.err
	}
	if !s.memory.take(int(result.size)) {
		return errPlanMemory
	}
	s.listings = append(s.listings, &cursor{dir: dir, listing: result.listing, bytes: int(result.size)})
	if offset, more := result.listing.Next(); more {
		return s.addLargeDirectory(dir, offset)
	}
	return nil
}

func (s *survey) resolved(link string, result outcome) error {
	target := result.target
	leadsNowhere := origin.Missing(result.err) || errors.Is(result.err, syscall.ELOOP)
	switch {
	case leadsNowhere:
		return nil
	case result.err != nil:
		return result.err
	case isWithin(link, target) || s.targets[target] || liesBelowAny(target, s.roots):
		return nil
	case !s.memory.take(len(target) + 2*stringHeader):
		return errPlanMemory
	}
	s.targets[target] = true
	return nil
}

func (s *survey) addFile(path string, size int64) {
	s.files++
	s.bytes += size
	paths := &s.small
	if size > largeFile {
		paths = &s.large
	}
	if !paths.push(path, s.memory.take) {
		s.leftOut++
	}
}
