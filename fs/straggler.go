package fs

import "stagefs/fs/internal/process"

// noteChanging keeps in the journal which threads are changing the origin. A killed thread finishes
// its call, maybe long after the next daemon has started.
func (m *Mount) noteChanging(thread uint32, changing bool) {
	m.locked(func() {
		if changing {
			m.changing[process.Thread(thread)] = struct{}{}
			m.recordID(recordChanging, uint64(thread))
		} else {
			delete(m.changing, process.Thread(thread))
			m.recordID(recordChangingGone, uint64(thread))
		}
	})
}

// restoreStragglers makes changes wait for those that earlier daemons are still making.
func (m *Mount) restoreStragglers(past *history) {
	for thread := range past.changing {
		if thread.KilledInCall() {
			m.changing[thread] = struct{}{}
			m.origin.InheritStraggler(thread.KilledInCall)
		} else {
			m.recordID(recordChangingGone, uint64(thread))
		}
	}
	m.origin.WatchChanges(m.noteChanging)
}
