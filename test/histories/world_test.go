package histories

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// A world is one state that the origin and its two nodes may be in.
type world struct {
	directories map[string]*directory // by path
	processes   [processCount]*process
	saves       []*save

	event  event   // the call that is being applied
	choose chooser // says which liberties it takes
	broken bool    // the choices have led to something that is not allowed
}

type directory struct {
	files map[string]*file
}

// A place is a name in a directory, wherever that directory has been moved.
type place struct {
	directory *directory
	name      string
}

func (p place) file() *file { return p.directory.files[p.name] }
func (p place) put(f *file) { p.directory.files[p.name] = f }
func (p place) clear()      { delete(p.directory.files, p.name) }

type file struct {
	content       string
	changed       time.Time // the earliest moment at which its last change may have happened
	recordLocks   [processCount]lockKind
	writeFailed   bool
	mayCountAsTwo bool // a node had it open when the other took its path away or changed its rested version
}

// An opening is an open file description, which dup and fork share among descriptors.
type opening struct {
	file   *file
	node   int
	mode   openMode
	offset int
	wrote  bool
	flock  lockKind

	rested             []restedVersion // what it may still give, oldest first
	moved              bool            // the other node has taken its path away
	abandoned          bool            // it belongs to a save that its node has given up
	owesError          bool            // the save failed in another process's call, so this one has yet to hear of it
	publishedElsewhere bool            // it belongs to a save that the other node has published
}

type process struct {
	node     int
	cwd      *directory
	cwdMoved bool // by the other node
	slots    [slotCount]*opening
}

func newWorld(planted tree) *world {
	w := &world{directories: map[string]*directory{"/": newDirectory(), firstDirectory: newDirectory()}}
	for name, content := range planted {
		w.directories[path.Dir(name)].files[path.Base(name)] = &file{content: content}
	}
	return w
}

func newDirectory() *directory { return &directory{files: map[string]*file{}} }

func (w *world) may(l liberty) bool { return w.choose(l) }

func (w *world) require(allowed bool) {
	w.broken = w.broken || !allowed
}

func (w *world) caller() *process { return w.processes[w.event.Process] }

// openings lists the opening of each descriptor, so a shared one comes more than once.
func (w *world) openings() (all []*opening) {
	for _, p := range w.processes {
		if p == nil {
			continue
		}
		for _, o := range p.slots {
			if o != nil {
				all = append(all, o)
			}
		}
	}
	return all
}

func (w *world) openingsOf(f *file) []*opening {
	return slices.DeleteFunc(w.openings(), func(o *opening) bool { return o.file != f })
}

func (w *world) openingsOn(node int, f *file) []*opening {
	return slices.DeleteFunc(w.openingsOf(f), func(o *opening) bool { return o.node != node })
}

func (w *world) hasWriterOn(node int, f *file) bool {
	return slices.ContainsFunc(w.openingsOn(node, f), func(o *opening) bool { return o.mode.writes() })
}

// tree is what the origin holds.
func (w *world) tree() tree {
	files := tree{}
	for name, d := range w.directories {
		for base, f := range d.files {
			files[path.Join(name, base)] = f.content
		}
	}
	return files
}

func (w *world) hasName(f *file) bool {
	for _, d := range w.directories {
		if slices.Contains(slices.Collect(maps.Values(d.files)), f) {
			return true
		}
	}
	return w.findSave(func(s *save) bool { return s.file == f }) != nil
}

// fingerprint is the same for two worlds that no later call can tell apart.
func (w *world) fingerprint() string {
	var text strings.Builder
	numbers := map[*file]int{}
	describe := func(f *file) {
		if f == nil {
			return
		}
		if _, known := numbers[f]; !known {
			numbers[f] = len(numbers)
		}
		fmt.Fprintln(&text, numbers[f], f.content, f.changed.UnixNano(), f.recordLocks, f.writeFailed, f.mayCountAsTwo)
	}
	for _, name := range slices.Sorted(maps.Keys(w.tree())) {
		text.WriteString(name)
		describe(w.directories[path.Dir(name)].files[path.Base(name)])
	}
	for _, o := range w.openings() {
		describe(o.file)
		fmt.Fprintln(&text, o.offset, o.flock, o.rested, o.moved, o.abandoned, o.owesError, o.publishedElsewhere)
	}
	for _, s := range w.saves {
		describe(s.file)
		fmt.Fprintln(&text, s.at.name, s.facts, s.edited != nil)
	}
	return text.String()
}
