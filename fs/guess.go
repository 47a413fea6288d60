package fs

import (
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/internal/origin"
)

const (
	// smallSize is the largest file that is fetched because its neighbours were.
	smallSize = cache.ChunkSize
	// maxGuesses leaves most of the origin's workers to the reads that someone is waiting for.
	maxGuesses = 32

	// A scan spends a credit on each file, and one more on each creditBytes. It earns them mostly
	// when what it fetched is read, so it soon stops in a folder that is only sampled.
	startCredit = 32
	hitCredit   = 16
	missCredit  = 2
	maxMisses   = 64 // that earn anything
	creditBytes = 256 << 10
)

// scan fetches the small files of one directory before they are asked for.
type scan struct {
	misses  int
	credit  int
	started bool
	running bool
	size    int64    // of the file that missed last
	last    string   // the name that missed last
	names   []string // still to see to
}

// noteSmallRead counts the open of a small file towards a scan of its directory.
func (m *Mount) noteSmallRead(n *node) {
	content, dir := n.file.content, n.parent
	if n.attr.Size > smallSize || dir == nil || dir.dir == nil {
		return
	}
	hit := content.Guessed()
	if !hit && content.Complete() {
		return
	}
	if dir.dir.scan == nil {
		dir.dir.scan = &scan{credit: startCredit}
	}
	s := dir.dir.scan
	if hit {
		s.credit += hitCredit * (1 + int(n.attr.Size/creditBytes))
	} else if s.misses, s.last, s.size = s.misses+1, n.name, n.attr.Size; s.misses <= maxMisses {
		s.credit += missCredit
	}
	// The larger the directory, the dearer its listing, and the more misses it takes.
	if !s.running && s.credit > 0 && s.misses >= 3+int(dir.attr.Size>>16) && (!s.started || len(s.names) > 0) {
		s.running = true
		c := m.as(n.file.as).impatient(true)
		m.background(func() { m.runScan(c, dir, s) })
	}
}

func (m *Mount) runScan(c caller, dir *node, s *scan) {
	for {
		select {
		case m.guessing <- struct{}{}:
		case <-m.stopping:
			return
		}
		var name string
		var first bool
		m.locked(func() {
			first, s.started = !s.started, true
			if s.running = first || s.credit > 0 && len(s.names) > 0; s.running && !first {
				name, s.names = s.names[0], s.names[1:]
			}
			if name != "" && !m.needsGuess(link{dir, name}) {
				name = "."
			} else if name != "" {
				s.credit--
			}
		})
		if first {
			m.planScan(c, dir, s)
		}
		if name == "" || name == "." {
			if <-m.guessing; name == "" && !first {
				return
			}
			continue
		}
		m.background(func() {
			defer func() { <-m.guessing }()
			size, goOn := m.guess(c, link{dir, name})
			m.locked(func() {
				if s.credit -= int(size / creditBytes); !goOn {
					s.names = nil
				}
			})
		})
	}
}

// planScan puts the names in order, starting after the last miss, for a reader that goes by name.
func (m *Mount) planScan(c caller, dir *node, s *scan) {
	if !m.config.Cache.HasRoom(smallSize) {
		return
	}
	l, err := m.list(c, dir, nil)
	if err != nil {
		return
	}
	var names []string
	for _, e := range l.entries {
		if e.mode() == unix.S_IFREG {
			names = append(names, l.name(e))
		}
	}
	// Guesses that a full cache would drop before they were read are only a load on the origin.
	var size int64
	if m.locked(func() { size = s.size }); !m.config.Cache.HasRoom(size * int64(len(names))) {
		return
	}
	slices.Sort(names)
	m.locked(func() {
		at, _ := slices.BinarySearch(names, s.last)
		s.names = slices.Concat(names[at:], names[:at])
	})
}

// needsGuess reports whether nothing is known that would make a guess at that name pointless.
func (m *Mount) needsGuess(at link) bool {
	n := at.child()
	return n == nil || n.file == nil && n.reader == 0 && n.attr.Size <= smallSize
}

// guess fetches one file if it is small. It returns the bytes fetched, and whether the scan should go on.
func (m *Mount) guess(c caller, at link) (int64, bool) {
	if !m.config.Cache.HasRoom(smallSize) {
		return 0, false
	}
	file, err := m.openUnseen(c, at)
	if err != nil {
		return 0, m.origin.Down() == nil
	}
	defer file.File.Close()
	if !file.settled || file.Attr.Size == 0 || file.Attr.Size > smallSize {
		return 0, true
	}
	room, err := m.user.Guess(file.path, versionOf(file.Attr), source{m, file.File, c.As, file.Attr})
	return file.Attr.Size, room || err != nil
}

// unseen is a file that the mount has opened on its own account.
type unseen struct {
	origin.Opened
	path    string // absolute
	node    *node  // nil if the table has newer news
	settled bool
}

// openUnseen opens a file that the kernel has not asked for, and enters it in the table.
func (m *Mount) openUnseen(c caller, at link) (file unseen, err error) {
	start := m.now()
	if file.Opened, err = m.openAt(c, at, unix.O_RDONLY, origin.Mode{}); err != nil {
		return file, err
	}
	m.locked(func() {
		path, ok := m.pathOf(at)
		known := at.child()
		if !ok || !file.Attr.IsRegular() || m.nodes.Get(at.parent.id) == nil ||
			known != nil && (known.is(claimed) || known.file != nil && !known.attr.SameVersion(file.Attr) || known.pendingSave() != nil) {
			return
		}
		// What the kernel knows is changed only through the kernel, which has to be told.
		if known != nil && known.lookups > 0 && !known.attr.SameVersion(file.Attr) {
			m.outdate(known)
		}
		n := m.place(at, file.Attr, start)
		if at.parent.dir.changedAt > start {
			n.flags |= expired
		}
		if n.attr.SameVersion(file.Attr) {
			n.reader = c.uid + 1
			m.recordNode(n)
			file.path, file.node, file.settled = m.absolute(path), n, m.settled(n)
		}
	})
	return file, nil
}
