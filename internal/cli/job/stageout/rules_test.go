package stageout

import (
	"archive/zip"
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestANewDirectoryGoesBeforeAPointerThatMayLeadIntoIt(t *testing.T) {
	made := func(path string, mode uint32, size int64, at instant, inside ...*change) *change {
		c := &change{path: path, source: source{version: version{mode: mode, size: size, ctime: at}}, inside: inside}
		c.span = spanOf(c)
		return c
	}
	file := func(path string, size int64, at instant) *change { return made(path, unix.S_IFREG, size, at) }
	want := []*change{
		file("large", 1<<20, 2),
		made("step-1", unix.S_IFDIR, 0, 9, file("step-1/shard", 1<<20, 1), file("step-1/scores", 1, 9)),
		made("latest", unix.S_IFLNK, 6, 3),
		file("shard", 1<<20, 5),
		file("done", 0, 5),
		made("link", unix.S_IFLNK, 6, 5),
		made("step-2", unix.S_IFDIR, 0, 6, file("step-2/shard", 1<<20, 7)),
	}
	reversed := slices.Clone(want)
	slices.Reverse(reversed)
	for i, c := range inOrder(reversed) {
		if c != want[i] {
			t.Errorf("%s comes in the place of %s", c.path, want[i].path)
		}
	}
}

// scene drives a watch with made-up scans.
type scene struct {
	*watch
	clock instant
	files map[string]version
	open  map[string]bool
	gone  []string
}

func newScene() *scene {
	s := &scene{watch: newWatch("/", []string{"*.pt"}), clock: now(), files: map[string]version{}, open: map[string]bool{}}
	s.isOpen = func(path string) bool { return s.open[filepath.Base(path)] }
	return s
}

func (s *scene) write(path string, open bool) {
	s.files[path] = version{identity: identity{ino: 1}, mode: unix.S_IFREG, size: s.files[path].size + 1, mtime: s.clock, ctime: s.clock}
	s.open[path] = open
}

func (s *scene) scan() {
	s.clock = s.clock.add(scanEvery)
	diff := difference{snapshot: &snapshot{taken: s.clock, entries: s.files}, changed: slices.Collect(maps.Keys(s.files)), gone: s.gone}
	s.update(diff, func(string) (delivery, bool) { return delivery{}, false })
}

// await scans until a round is due, and returns how long that took and what the round has. It calls each before each scan.
func (s *scene) await(each func()) (time.Duration, []string) {
	for began := s.clock; ; {
		each()
		s.scan()
		if paths, removals := s.next(false); len(paths)+len(removals) > 0 {
			return s.clock.sub(began), slices.Sorted(slices.Values(slices.Concat(paths, removals)))
		}
	}
}

func TestARoundWaitsForTheEndOfASaveButNotForEver(t *testing.T) {
	for name, c := range map[string]struct {
		begin, each func(s *scene)
		after       time.Duration
		want        []string
	}{
		"a pause":         {each: func(*scene) {}, after: quietTime, want: []string{"done"}},
		"an open log":     {each: func(s *scene) { s.write("train.log", true) }, after: logEvery, want: []string{"done"}},
		"endless outputs": {each: func(s *scene) { s.write("status", false) }, after: idleLimit, want: []string{"done", "status"}},
		"an endless save": {each: func(s *scene) { s.write("model.pt", true) }, after: holdLimit, want: []string{"done"}},
		"an idle file":    {begin: func(s *scene) { s.write("data", true) }, each: func(*scene) {}, after: idleLimit, want: []string{"data", "done"}},
		"a removal before its successor": {
			begin: func(s *scene) { clear(s.files); s.gone = []string{"1.pt"}; s.write("2.pt", true) },
			each:  func(*scene) {}, after: holdLimit, want: []string{"1.pt"},
		},
	} {
		s := newScene()
		s.write("done", false)
		if c.begin != nil {
			c.begin(s)
		}
		took, got := s.await(func() { c.each(s) })
		if took < c.after || took > c.after+3*scanEvery || !slices.Equal(got, c.want) {
			t.Errorf("with %s, a round has %q after %v, and should have %q after %v", name, got, took, c.want, c.after)
		}
	}
}

func TestTheMarkOfDeliveryStaysBetweenWhatHasArrivedAndWhatHasNot(t *testing.T) {
	for _, pauses := range []bool{false, true} {
		s := newScene()
		s.clock -= s.clock % instant(logEvery)
		s.scan()
		s.write("first", false)
		s.scan()
		first := s.files["first"]
		s.arrived("first", first)
		clear(s.files)
		if pauses {
			s.scan()
			s.marks()
		}
		s.write("second", false)
		s.scan()
		if mark, _ := s.marks(); mark <= first.ctime || mark > s.files["second"].ctime {
			t.Errorf("with a pause %v, the mark is %v after the file that has arrived", pauses, mark.sub(first.ctime))
		}
	}
}

func TestAZipFileWithoutItsEndAndADatabaseAreKnownByTheirBytes(t *testing.T) {
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	must(must(writer.Create("data.pkl")).Write([]byte("weights")))
	must(0, writer.Close())
	for data, want := range map[string]format{
		archive.String(): unknownFormat, archive.String()[:50]: brokenZip, "SQLite format 3\x00...": database, "": unknownFormat,
	} {
		path := filepath.Join(t.TempDir(), "file")
		must(0, os.WriteFile(path, []byte(data), 0o600))
		s := source{path: path, version: must(versionAt(unix.AT_FDCWD, path))}
		if got := formatOf(&s); got != want {
			t.Errorf("%q has the format %d, and should have %d", data, got, want)
		}
		s.close()
	}
}
