package stagein

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/treedir"
)

const (
	// maxEntries bounds the memory of a directory's survey.
	maxEntries = 10_000_000
	// statsPerCall trades a call's own cost against round trips that follow one another.
	statsPerCall = 16
)

// entry is one name of the source.
type entry struct {
	path   string // relative; the top is "."
	attr   origin.Attr
	denied bool // the user may not read it
}

func (e entry) fingerprint() uint64 {
	a := e.attr
	mode := int64(a.Mode)
	if e.denied {
		mode = -mode
	}
	return fingerprint(e.path, int64(a.Ino), a.Size, a.Mtime, a.Ctime, mode, int64(a.UID), int64(a.GID))
}

// listing is what a survey found.
type listing struct {
	// entries has each directory before its contents. They are pointers, since a slice of millions is copied as it grows.
	entries      []*entry
	fingerprints fingerprints
	ended        time.Time
	newest       int64 // the latest ctime that is not in our future
}

func newListing(entries []*entry) *listing {
	l := &listing{entries: entries, fingerprints: make(fingerprints, len(entries)), ended: time.Now()}
	for i, e := range entries {
		l.fingerprints[i] = e.fingerprint()
		if e.attr.Ctime <= l.ended.UnixNano() {
			l.newest = max(l.newest, e.attr.Ctime)
		}
	}
	slices.Sort(l.fingerprints)
	return l
}

// settlesIn is how long to wait before a version is read. Where times are whole seconds, as on Lustre, a
// rewrite within the same second leaves the version as it was. The origin's clock may differ from ours, but
// it had reached each ctime when the survey saw that.
func (l *listing) settlesIn(version origin.Attr) time.Duration {
	isFarBehindNewest := version.Ctime+int64(origin.SettleWindow) <= l.newest
	if isFarBehindNewest || origin.IsSurelySettled(version.Ctime, l.ended) {
		return 0
	}
	return time.Until(l.ended.Add(origin.SettleWindow))
}

// survey looks at every name of the source. It gives up as soon as those need more room than most.
func (s *source) survey(most treedir.Size) (*listing, error) {
	if s.archive != "" {
		return s.surveyArchive()
	}
	top, err := s.origin.StatAtServer(s.caller, named("."))
	if err != nil {
		return nil, err
	}
	w := &surveyor{source: s, crew: newCrew(s.ctx, callsAtOnce()), most: most, entries: []*entry{{path: ".", attr: top}}}
	defer w.crew.dismiss()
	if err := w.walk("."); err != nil {
		return nil, err
	}
	return newListing(w.entries), nil
}

// surveyArchive opens it, since only that proves the user's right to it.
func (s *source) surveyArchive() (*listing, error) {
	attr, err := s.origin.StatAtServer(s.caller, named(s.archive))
	if err == nil && !attr.IsRegular() {
		err = errors.New("it is neither a directory nor a regular file")
	}
	if err != nil {
		return nil, err
	}
	opened, err := s.origin.Open(s.caller, named(s.archive), unix.O_RDONLY, origin.Mode{})
	if err != nil {
		return nil, err
	}
	opened.File.Close()
	return newListing([]*entry{{path: s.archive, attr: opened.Attr}}), nil
}

// surveyor is one walk of a directory.
type surveyor struct {
	*source
	crew crew
	most treedir.Size

	mu      sync.Mutex
	entries []*entry
	least   treedir.Size // what they need, if all their hard links are among them
}

func (w *surveyor) walk(dir string) error {
	below, err := w.list(dir)
	if origin.Missing(err) && dir != "." { // Its parent has changed too, so the next job looks again.
		return nil
	}
	if err != nil {
		return about(dir, err)
	}
	return w.crew.each(len(below), func(i int) error { return w.walk(below[i]) })
}

// list looks at each part of a directory as it comes, while the origin's client still has the
// attributes that came with it. It returns the directories to go on with.
func (w *surveyor) list(dir string) (below []string, err error) {
	opened, err := w.origin.Open(w.caller, named(dir), unix.O_RDONLY|unix.O_DIRECTORY, origin.Mode{})
	if err != nil {
		return nil, err
	}
	defer opened.File.Close()
	var failure error
	err = opened.File.ListParts(w.caller, func(part []origin.DirEntry) {
		batches := slices.Collect(slices.Chunk(part, statsPerCall))
		found := make([][]*entry, len(batches))
		failure = w.crew.each(len(batches), func(i int) (err error) {
			found[i], err = w.look(opened.File, dir, batches[i])
			return about(dir, err)
		})
		if failure == nil {
			below = append(below, w.add(slices.Concat(found...))...)
		}
	})
	if failure != nil { // The crew has it.
		return nil, nil
	}
	return below, err
}

func (w *surveyor) look(open *origin.File, dir string, names []origin.DirEntry) ([]*entry, error) {
	attrs, err := open.StatAll(w.caller, names)
	if err != nil {
		return nil, err
	}
	found := make([]*entry, 0, len(names))
	for i, attr := range attrs {
		if attr.Kind() == 0 {
			continue
		}
		e := &entry{path: path.Join(dir, names[i].Name), attr: attr}
		e.denied, err = w.isDenied(e)
		if err != nil {
			return nil, about(names[i].Name, err)
		}
		found = append(found, e)
	}
	return found, nil
}

// isDenied asks the origin only if the mode refuses. If the origin refuses what the mode allows, the copy fails.
func (w *surveyor) isDenied(e *entry) (bool, error) {
	needed := uint32(unix.R_OK)
	if e.attr.IsDir() {
		needed |= unix.X_OK
	}
	if w.reader.Permits(e.attr, needed) || !e.attr.IsDir() && !e.attr.IsRegular() {
		return false, nil
	}
	err := w.origin.Access(w.caller, named(e.path), needed)
	if err == nil || origin.Missing(err) {
		return false, nil
	}
	if !errors.Is(err, unix.EACCES) {
		return false, err
	}
	if e.attr.IsDir() && w.origin.Access(w.caller, named(e.path), unix.X_OK) == nil {
		return false, errors.New("you may enter it and not list it, so a copy would lack files that you can read")
	}
	return true, nil
}

// add returns the directories among the entries.
func (w *surveyor) add(found []*entry) (directories []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.entries = append(w.entries, found...)
	for _, e := range found {
		if e.attr.IsDir() && !e.denied {
			directories = append(directories, e.path)
		}
		w.least.Bytes += e.room().Bytes / int64(max(1, e.attr.Nlink))
		if e.attr.Nlink == 1 {
			w.least.Files++
		}
	}
	switch {
	case len(w.entries) > maxEntries:
		w.crew.fail(fmt.Errorf("%w: it has more than 10 million names. Stage in a part of it", ErrNoRoom))
	case w.least.Bytes > w.most.Bytes || w.least.Files > w.most.Files:
		w.crew.fail(tooLarge(w.least, w.most))
	}
	return directories
}
