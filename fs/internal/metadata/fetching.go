package metadata

import (
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
)

// Two callers, such as the prefetch and a program, do not both ask the origin the same question. The
// answer goes into the table, where the one who waited finds it.

// BeginFetch waits until nobody else is asking that question. Then the caller is, until it calls done,
// which it may call twice. If the wait is given up, the caller goes on as if nobody had been asking.
func (s *Store) BeginFetch(c request.Caller, key inode.Dentry) (waited bool, done func()) {
	err := s.waiter.Await(c.WithStale(true), func() bool {
		if s.IsFetchingLocked(key) {
			waited = true
			return false
		}
		s.fetching[key] = struct{}{}
		return true
	})
	if err != nil {
		return false, func() {}
	}
	var over bool
	return waited, func() {
		s.lock.Do(func() {
			if !over {
				over = true
				delete(s.fetching, key)
				s.lock.Wake()
			}
		})
	}
}

// IsFetchingLocked reports whether somebody is asking about a name.
func (s *Store) IsFetchingLocked(key inode.Dentry) bool {
	_, found := s.fetching[key]
	return found
}

// awaitIdle waits until nobody is asking the question that keyLocked gives.
func (s *Store) awaitIdle(c request.Caller, keyLocked func() inode.Dentry) {
	_ = s.waiter.Await(c.WithStale(true), func() bool { return !s.IsFetchingLocked(keyLocked()) })
}
