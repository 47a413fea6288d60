package fs

import "time"

// maxAbsent bounds the missing names that the kernel is allowed to remember.
const maxAbsent = 250_000

// rememberAbsent reports whether the kernel may remember that a name is missing.
func (m *Mount) rememberAbsent(at link) (may bool) {
	if m.config.LocalLocks || m.frozen { // Then no lock will have to undo it.
		return true
	}
	m.locked(func() {
		if may = len(m.absent) < maxAbsent; may {
			where, now := place{at.parent.id, at.name}, m.now()
			m.absent[where] = now + m.remaining(now)
			m.recordAbsent(where)
		}
	})
	return may
}

// forgetAbsent makes the mount look again for every name that it has found missing.
func (m *Mount) forgetAbsent() {
	var absent map[place]instant
	m.locked(func() {
		m.namesFrom = m.now()
		if len(m.absent) > 0 {
			absent, m.absent = m.absent, map[place]instant{}
		}
		for where := range absent {
			if dir := m.nodes.Get(where.parent); dir != nil {
				dir.flags |= expired
			}
		}
	})
	if absent == nil {
		return
	}
	m.briefly(5*time.Second, func() {
		for where := range absent {
			m.device.DropName(where.parent, where.name)
		}
	})
}
