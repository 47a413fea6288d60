package stageout

import (
	"path/filepath"
	"slices"

	"stagefs/internal/publish"
	"stagefs/internal/service/control"
)

// sighting is what the scans have seen of a path since it was last delivered.
type sighting struct {
	version
	first     instant // when it was first seen changed
	firstSize int64
	growths   int // how many scans have found it larger

	openSince instant // zero while it is closed
	openUntil instant // when this version was last seen open
	closedAt  instant // when this version was first seen closed
	// lostVersion says that the job is rewriting a version which never left. Other files may depend on that.
	lostVersion bool
	diskFull    bool // when this version was first seen

	isLog, notLog bool
	sent          bool    // this version has been delivered, though it was open
	holdEnds      instant // see [watch.hold]
	refusal       error   // of this version, by the destination
}

func (s *sighting) isOpen() bool { return s.openSince != 0 }

// lingered reports whether the job has kept this version open while it did other things.
func (s *sighting) lingered() bool { return s.openUntil.sub(s.mtime) > quietTime }

// watch follows the paths that have changed from scan to scan, and says when they may leave.
type watch struct {
	root   string
	atomic publish.Patterns
	isOpen func(path string) bool

	taken        instant // of the last scan
	sightings    map[string]*sighting
	missingSince map[string]instant
	lastStep     instant   // of deliveredBefore; see [watch.marks]
	closedBefore instant   // see [watch.marks]
	held         *sighting // see [watch.hold]; nil if no round is held
	waitingSince instant   // for a round; zero if nothing is
}

func newWatch(root string, atomic publish.Patterns) *watch {
	return &watch{root: root, atomic: atomic, isOpen: isOpenForWriting}
}

// update takes in a scan. delivered tells what the destination has of a path.
func (w *watch) update(diff difference, delivered func(path string) (delivery, bool)) {
	w.taken = diff.taken
	sightings := make(map[string]*sighting, len(diff.changed))
	for _, path := range diff.changed {
		found := diff.entries[path]
		s := w.sightings[path]
		if s == nil {
			s = &sighting{first: diff.taken, firstSize: found.size}
		}
		if found != s.version && !s.isLog {
			w.held = nil
		}
		w.observe(path, s, found, diff.diskFull)
		earlier, _ := delivered(path)
		s.sent = earlier.local == found
		s.isLog = s.isLog || w.looksLikeLog(path, s, earlier)
		sightings[path] = s
	}
	w.sightings = sightings

	missingSince := make(map[string]instant, len(diff.gone))
	for _, path := range diff.gone {
		missingSince[path] = diff.taken
		if since, found := w.missingSince[path]; found {
			missingSince[path] = since
		}
	}
	w.missingSince = missingSince
}

func (w *watch) observe(path string, s *sighting, found version, diskFull bool) {
	if found != s.version {
		if s.ino != 0 && found.size > s.size {
			s.growths++
		}
		s.lostVersion = s.lostVersion || s.closedAt != 0
		s.version = found
		s.diskFull = diskFull
		s.openUntil, s.closedAt = 0, 0
		s.refusal = nil
	}
	switch {
	case s.closedAt != 0: // A writer that has opened it since has not changed it yet.
	case found.isRegular() && w.isOpen(filepath.Join(w.root, path)):
		s.openUntil = w.taken
		if !s.isOpen() {
			s.openSince = w.taken
		}
	default:
		s.openSince = 0
		s.closedAt = now()
		if found.ctime < w.closedBefore && s.openUntil == 0 { // It was closed before its directory was renamed.
			s.closedAt = w.closedBefore
		}
	}
}

// arrived forgets a path's past, now that its version has been delivered.
func (w *watch) arrived(path string, local version) {
	w.lastStep = max(w.lastStep, local.ctime+1)
	if s := w.sightings[path]; s != nil && s.version == local && !s.isOpen() {
		delete(w.sightings, path)
	}
}

// hold makes all rounds wait, because a file may be cut short. They do so until the job changes something,
// and no longer than holdLimit for that file, however many versions it has meanwhile.
func (w *watch) hold(path string, local version) {
	s := w.sightings[path]
	if s == nil {
		return
	}
	if s.version == local {
		w.held = s
	}
	if s.holdEnds == 0 {
		s.holdEnds = w.taken.add(holdLimit)
	}
}

// isFinished reports whether the last scan has seen a version that the job has finished.
func (w *watch) isFinished(s *sighting) bool {
	return s.isDir() || !s.isOpen() && w.taken.sub(s.ctime) > tick
}

// next returns the changes and the removals for a round, or neither if the job is in the middle of a save.
// A job that is in a hurry may soon be killed, so it is not expected to pause.
func (w *watch) next(hurry bool) (paths, removals []string) {
	if w.held != nil && w.taken < w.held.holdEnds {
		return nil, nil
	}
	var latest instant // of the files that are finished
	busy, quiet, hasDirs := false, true, false
	for path, s := range w.sightings {
		switch {
		case s.isLog, s.refusal != nil:
		case !w.isFinished(s):
			busy = busy || w.holdsRound(s)
		default:
			paths = append(paths, path)
			quiet = quiet && w.taken.sub(s.ctime) > quietTime
			hasDirs = hasDirs || s.isDir()
			if !s.isDir() {
				latest = max(latest, s.ctime)
			}
		}
	}
	removals = w.dueRemovals()
	if len(paths)+len(removals) == 0 {
		w.waitingSince = 0
		return nil, nil
	}
	if w.waitingSince == 0 {
		w.waitingSince = w.taken
	}
	// An empty directory would look like a checkpoint to some, so it waits for a file, unless a log needs it.
	hasWork := latest != 0 || len(removals) > 0 || hasDirs && w.hasLogs()
	waited := w.taken.sub(w.waitingSince)
	isStill := !busy && (quiet || hurry || waited > idleLimit)
	if waited <= holdLimit && (!hasWork || !isStill) {
		return nil, nil
	}
	return append(paths, w.openBefore(latest)...), removals
}

// holdsRound reports whether a file that is not finished may be a part of the same save as the others.
func (w *watch) holdsRound(s *sighting) bool {
	if !s.isOpen() {
		return true
	}
	isIdle := w.taken.sub(s.mtime) > idleLimit && !s.lostVersion
	return !isIdle && w.taken.sub(s.openSince) < holdLimit
}

// openBefore lists the open files that the job has left alone since before that time. A marker may
// stand for what they hold, so they leave as they are, if that replaces nothing.
func (w *watch) openBefore(latest instant) (paths []string) {
	for path, s := range w.sightings {
		isIdle := s.isOpen() && w.taken.sub(s.mtime) > idleLimit
		if isIdle && s.mtime <= latest && s.size > 0 && !s.isLog && !s.notLog && w.mayLeaveOpen(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// dueRemovals holds a removal back while its successor may be being written.
func (w *watch) dueRemovals() (due []string) {
	if len(w.missingSince) == 0 {
		return nil
	}
	delay := removalDelay
	for path, s := range w.sightings {
		if s.refusal != nil {
			return nil
		}
		mayBeSuccessor := !s.isOpen() || w.taken.sub(s.openSince) < holdLimit
		if !w.isFinished(s) && !hasLogName(path) && mayBeSuccessor {
			delay = holdLimit
		}
	}
	return w.missingBefore(w.taken.add(-delay))
}

func (w *watch) missingBefore(limit instant) (paths []string) {
	for path, since := range w.missingSince {
		if since <= limit {
			paths = append(paths, path)
		}
	}
	return paths
}

// lingering lists the files that a kill would now cut short, whatever the job has done since their last write.
func (w *watch) lingering() (paths []control.Path) {
	for path, s := range w.sightings {
		if s.isOpen() && s.lingered() && !s.isLog {
			paths = append(paths, control.Path(path))
		}
	}
	slices.Sort(paths)
	return paths
}

// marks returns [cachedir.OutputsState.DeliveredBefore] and ClosedBefore. They move in steps, since each costs a write.
func (w *watch) marks() (deliveredBefore, closedBefore instant) {
	deliveredBefore = w.taken.add(-tick)
	closedBefore = deliveredBefore
	var latest instant
	for _, s := range w.sightings {
		if !s.sent {
			deliveredBefore = min(deliveredBefore, s.ctime)
		}
		// The kill that is about to reach us may be what has closed it.
		isClosed := s.closedAt != 0 && w.taken.sub(s.closedAt) > signalLag
		switch {
		case s.isLog, !s.isRegular():
		case isClosed:
			latest = max(latest, s.ctime)
		default:
			closedBefore = min(closedBefore, s.ctime)
		}
	}
	if len(w.sightings) > 0 {
		// A step must not leave out a file that has arrived: a later job would deliver it again, though it was removed.
		step := max(w.lastStep, deliveredBefore-deliveredBefore%instant(logEvery))
		deliveredBefore = min(deliveredBefore, step)
	}
	w.lastStep = max(w.lastStep, deliveredBefore)
	w.closedBefore = max(w.closedBefore, min(closedBefore, latest+1))
	return deliveredBefore, w.closedBefore
}
