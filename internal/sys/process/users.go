package process

import "sync"

// Users counts what keeps a process alive. It begins at one, which stands for the process's
// starter until [Users.Started].
type Users struct {
	started sync.Once
	none    chan struct{}

	mu     sync.Mutex
	count  int
	closed bool
}

// NewUsers returns a count of one.
func NewUsers() *Users { return &Users{none: make(chan struct{}), count: 1} }

// Started drops the starter's share. Only the first call counts.
func (u *Users) Started() { u.started.Do(u.Leave) }

// Enter keeps the process alive until Leave. It fails if the process has begun to end.
func (u *Users) Enter() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.closed {
		return false
	}
	u.count++
	return true
}

// Leave undoes an Enter that succeeded.
func (u *Users) Leave() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.count--
	if u.count == 0 {
		u.closed = true
		close(u.none)
	}
}

// Close makes every later Enter fail.
func (u *Users) Close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.closed = true
}

// None is closed when the last user has left.
func (u *Users) None() <-chan struct{} { return u.none }
