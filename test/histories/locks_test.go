package histories

import "slices"

func (w *world) lock(o *opening) result {
	e := w.event
	if e.takesLock() {
		if w.lockIsTaken(e.call) || w.may(refuseFreeLock) {
			return refused
		}
		if w.publish(w.saveOf(o)) == failed {
			return failed
		}
		w.forgetRestedVersions(o)
	}
	if e.Op == opFlock {
		o.flock = e.Lock
	} else {
		o.file.recordLocks[e.Process] = e.Lock
	}
	return succeeded
}

// lockIsTaken reports whether somebody holds a lock that excludes the call's. On the bare origin a save
// would be the file that has its name, so that file's locks count.
func (w *world) lockIsTaken(c call) bool {
	own := w.processes[c.Process].slots[c.Slot]
	f := own.file
	if s := w.saveOf(own); s != nil && s.at.file() != nil {
		f = s.at.file()
	}
	if c.Op == opFlock {
		return slices.ContainsFunc(w.openingsOf(f), func(o *opening) bool { return o.flock.excludes(c.Lock) })
	}
	for holder, held := range f.recordLocks {
		if holder != c.Process && held.excludes(c.Lock) {
			return true
		}
	}
	return false
}

// recordLockMayStay reports whether the call is for a record lock on a file that a mount may take for two.
func (w *world) recordLockMayStay(c call) bool {
	return c.Op == opFcntl && w.processes[c.Process].slots[c.Slot].file.mayCountAsTwo
}

func (w *world) isLockedOn(node int, f *file) bool {
	for holder, held := range f.recordLocks {
		if held != unlocked && w.processes[holder].node == node {
			return true
		}
	}
	return slices.ContainsFunc(w.openingsOn(node, f), func(o *opening) bool { return o.flock != unlocked })
}

func (w *world) isLocked(f *file) bool {
	return w.isLockedOn(0, f) || w.isLockedOn(1, f)
}
