package fs

import (
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/cache"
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
			if first, s.started = !s.started, true; !first {
				name = s.next(dir)
			}
		})
		switch {
		case first:
			m.planScan(c, dir, s)
			<-m.guessing
		case name == "":
			<-m.guessing
			return
		default:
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
}

// next spends a credit on the next name that is worth a guess. Without either, it ends the run.
func (s *scan) next(dir *node) (name string) {
	for s.credit > 0 && len(s.names) > 0 {
		name, s.names = s.names[0], s.names[1:]
		if n := dir.dir.get(name); n == nil || n.file == nil && n.reader == nobody && n.attr.Size <= smallSize {
			s.credit--
			return name
		}
	}
	s.running = false
	return ""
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
	room, err := m.user.Guess(file.path, versionOf(file.Attr), source{m, file.File, c.As, versionOf(file.Attr)})
	return file.Attr.Size, room || err != nil
}
