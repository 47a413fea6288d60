package stageout

import (
	"cmp"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/publish"
)

// way is how a change gets into the destination.
type way int

const (
	create    way = iota // its name is free
	replace              // by a rename over a file or a link
	swap                 // in place of something that no rename replaces, since one of the two is a directory
	amend                // in place: the file there is the first part of this one, or all of it
	overwrite            // in place, since a new file could not have the old one's owner
	merge                // the directory is there already
)

// change is one path's part in a round.
type change struct {
	path string
	source
	link       string // where a symbolic link points
	isLog      bool
	mayReplace bool // unset for a file that may be only half written
	restless   bool // the job may rewrite it before it has left
	cut        bool // see [fate.findCut]
	mayHold    bool // see [watch.hold]
	diskFull   bool
	captured   bool // it stays open until it has been copied

	target  string
	way     way
	there   origin.Attr // what has the target's name
	oldSize int64       // of that, with all that is below it
	foreign bool        // someone else has written the name, so target is another
	doubt   doubt
	unit    *change   // the new directory that it travels in, if any
	inside  []*change // what travels in this one, parents first

	staged string // its temporary path
	linked bool   // that is a new name of a file which the destination had
	result origin.Attr
	sum    checksum
	err    error
	done   bool
}

func (c *change) replaces() bool { return c.way == replace || c.way == swap || c.way == overwrite }

// top is what is published: the change itself, or the new directory that it travels in.
func (c *change) top() *change { return cmp.Or(c.unit, c) }

var (
	errBehind     = errors.New("a file that the job finished before it has not arrived")
	errNoParent   = errors.New("its directory has not arrived")
	errNotALog    = errors.New("it is open, and does not continue the file in the destination")
	errHeldBack   = errors.New("a file that may replace it has not arrived whole")
	errSuperseded = errors.New("the destination has a newer one")
	errInDoubt    = errors.New("it may be cut short")
)

// stopsRound reports whether what the job finished after a failed file has to wait for that.
func stopsRound(err error) bool {
	return err != nil && !isRefusal(err) && !errors.Is(err, errNoParent) && !errors.Is(err, errNotALog)
}

// round takes the destination from one state of the job to a later one; see the package's comment.
type round struct {
	*delivering
	remote  remote
	staging *staging
	shot    *snapshot
	fate    fate
	ofLogs  bool // its files have no order

	changes  map[string]*change
	removals []string
	// keepsOld holds all removals back, because their successors may be cut short.
	keepsOld bool

	captured bool
	mu       sync.Mutex
	cutoff   instant // what the job finished from then on stays behind
	stale    map[string]error
	removed  int64
	tidied   []string // the .NAME.previous and .NAME.partial that it has removed
}

func (r *round) run() {
	r.cutoff = math.MaxInt64
	r.stale = map[string]error{}
	defer r.closeSources()
	if r.captured = r.capture(); !r.captured {
		return
	}
	r.resolve()
	if !r.judge() {
		return
	}
	defer r.staging.clear()
	r.copyAll()
	r.publishAll()
	r.removeAll()
}

func (r *round) closeSources() {
	for _, c := range r.changes {
		c.close()
	}
}

// capture is the second look at each file. If none has changed, the snapshot is one state of the job,
// although a scan takes time. It keeps as many of them open as it may, and first those that take longest.
func (r *round) capture() bool {
	all := r.where(func(c *change) bool { return !c.version.isDir() })
	slices.SortFunc(all, func(a, b *change) int {
		return cmp.Or(compareFlags(b.restless, a.restless), cmp.Compare(b.version.size, a.version.size))
	})
	held := all[:min(len(all), descriptorBudget())]
	for i, c := range all {
		if c.version.isLink() {
			c.err = r.readLink(c)
		} else {
			c.err = c.open()
		}
		c.captured = i < len(held)
		r.letGo(c)
	}
	for _, c := range held {
		if c.restless && c.err == nil && c.version.isRegular() && !c.growing {
			c.err = c.freeze(r.layer.Files)
			r.remote.meter.beat()
		}
	}
	jobGoesOn := r.fate.ended == 0 && !r.ofLogs
	return !jobGoesOn || !slices.ContainsFunc(all, func(c *change) bool { return errors.Is(c.err, errChanged) })
}

func descriptorBudget() int {
	const most = 4096
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur/4, most))
}

func (r *round) readLink(c *change) error {
	link, err := os.Readlink(c.source.path)
	if found, _ := versionAt(unix.AT_FDCWD, c.source.path); err != nil || found != c.version {
		return errChanged
	}
	c.link = r.relocate(c.path, link)
	return nil
}

// relocate makes a link lead from the destination to where it led from a local directory with another path.
func (d *delivering) relocate(path, link string) string {
	if d.seen == d.destination {
		return link
	}
	absolute := link
	if !filepath.IsAbs(link) {
		if filepath.IsLocal(filepath.Join(filepath.Dir(path), link)) {
			return link
		}
		absolute = filepath.Join(d.seen, filepath.Dir(path), link)
	}
	for _, local := range []string{d.seen, d.layer.Files} {
		if rest, inside := strings.CutPrefix(absolute+"/", local+"/"); inside {
			return filepath.Join(d.destination, rest)
		}
	}
	// Release ac7d043 did not record the path by which its job knew the directory.
	if _, rest, inside := strings.Cut(absolute+"/", "/"+filepath.Base(d.layer.Files)+"/"); inside {
		return filepath.Join(d.destination, rest)
	}
	return absolute
}

// where lists some of the changes.
func (r *round) where(wanted func(*change) bool) (found []*change) {
	for _, c := range r.changes {
		if wanted(c) {
			found = append(found, c)
		}
	}
	return found
}

// judge decides the doubt about each file. It returns false if the round has to wait for the job's outcome.
func (r *round) judge() (goOn bool) {
	if r.ofLogs {
		return true
	}
	goOn = true
	judgedAt := cmp.Or(r.fate.ended, now())
	brokeSave := false
	for _, c := range r.where(func(c *change) bool {
		return c.err == nil && !c.isLog && !c.growing && c.way != amend && c.way != merge
	}) {
		s := r.saveOf(c, judgedAt)
		failed := r.fate.failed() || c.diskFull && s.cut
		c.doubt = s.judge(failed)
		if r.fate.ended == 0 && c.mayHold && s.recent && s.judge(true) != whole {
			c.err = errInDoubt
			goOn = false
		}
		r.keepsOld = r.keepsOld || c.doubt == putAside || s.cut && (failed || r.fate.ended == 0)
		brokeSave = brokeSave || c.doubt == putAside && c.replaces()
	}
	for _, c := range r.changes {
		// Files under fixed names belong together, so all stay at the last save that was whole.
		if brokeSave && c.replaces() && !c.isLog {
			c.doubt = putAside
		}
		if c.doubt == putAside {
			c.target = beside(c.target, publish.PartialName)
		}
	}
	return goOn
}

func (r *round) saveOf(c *change, judgedAt instant) save {
	s := save{
		size: c.version.size, oldSize: c.oldSize, replaces: c.replaces(), cut: c.cut, renamed: c.version.handledSinceWrite(),
		isCheckpoint: c.version.isRegular() && r.atomic.Match(filepath.Base(c.path)),
		recent:       judgedAt.sub(c.span().finished) < holdLimit,
	}
	switch {
	case c.version.isLink():
		s.renamed = true
	case c.version.isDir():
		s.size = 0
		for _, member := range c.inside {
			if member.version.isRegular() {
				s.size += member.version.size
			}
			s.cut = s.cut || member.cut && !s.renamed
		}
	}
	return s
}

// fail records a change's error, and how much of the round has to stay behind with it.
func (r *round) fail(c *change, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.err = err
	if stopsRound(err) && !r.ofLogs {
		r.cutoff = min(r.cutoff, c.top().span().began)
	}
}

// isBehind reports whether something that was finished at that time may depend on a file that has failed.
func (r *round) isBehind(finished instant) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return finished >= r.cutoff
}

// trouble is an error that has stopped a part of the round, if there is one.
func (r *round) trouble() error {
	for _, c := range r.changes {
		if stopsRound(c.err) && !errors.Is(c.err, errBehind) {
			return c.err
		}
	}
	for _, err := range r.stale {
		if !errors.Is(err, errHeldBack) {
			return err
		}
	}
	return nil
}
