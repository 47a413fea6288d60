package stageout

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync"

	"stagefs/internal/origin"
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
	mayReplace bool    // unset for a file that may be only half written
	restless   bool    // the job may rewrite it before it has left
	cut        bool    // see [fate.findCut]
	openUntil  instant // see [sighting]
	mayHold    bool    // see [watch.hold]
	diskFull   bool
	captured   bool // it stays open until it has been copied

	target  string
	way     way
	there   origin.Attr // what has the target's name
	oldSize int64       // of that, with all that is below it
	foreign bool        // someone else has written the name, so target is another
	doubt   doubt
	span    span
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
	errNotOurs    = errors.New("someone else has written there meanwhile")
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
	gone     []string // all that the job has removed
	removals []string // those of them that are due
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
	r.holdDependents()
	r.publishAll()
	r.removeAll()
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

// fail records a change's error, and how much of the round has to stay behind with it.
func (r *round) fail(c *change, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.err = err
	if stopsRound(err) && !errors.Is(err, errBehind) && !r.ofLogs {
		r.cutoff = min(r.cutoff, c.top().span.began)
	}
}

// holdDependents follows the copies. Data that stays behind a failed file holds back what may depend
// on it in turn, such as a link to a directory that was added to later. A pointer or a log may lag.
func (r *round) holdDependents() {
	data := r.where(func(c *change) bool {
		isWaiting := !c.done && (c.err == nil || errors.Is(c.err, errBehind))
		return c.unit == nil && isWaiting && !c.isPointer() && !c.isLog
	})
	slices.SortFunc(data, func(a, b *change) int { return cmp.Compare(b.span.finished, a.span.finished) })
	for _, c := range data {
		if r.isBehind(c.span.finished) {
			r.cutoff = min(r.cutoff, c.span.began)
		}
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
		if !errors.Is(err, errHeldBack) && !errors.Is(err, errNotOurs) {
			return err
		}
	}
	return nil
}
