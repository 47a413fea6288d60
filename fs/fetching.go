package fs

// fetchKey names a question to the origin: about a name, or with an empty name about a directory's listing.
type fetchKey = dentry

// fetching has the questions that are on their way to the origin, so that the prefetch and a program
// do not both ask the same. The answer goes into the table, where the one who waited finds it.
type fetching struct {
	*core
	keys map[fetchKey]struct{}
}

// begin waits until nobody else is asking that question. Then the caller is, until it calls done,
// which it may call twice. If the wait is given up, the caller goes on as if nobody had been asking.
func (f *fetching) begin(c caller, key fetchKey) (waited bool, done func()) {
	err := f.await(c.allowStale(true), func() bool {
		if f.hasLocked(key) {
			waited = true
			return false
		}
		f.keys[key] = struct{}{}
		return true
	})
	if err != nil {
		return false, func() {}
	}
	var over bool
	return waited, func() {
		f.lock.Do(func() {
			if !over {
				over = true
				delete(f.keys, key)
				f.lock.Wake()
			}
		})
	}
}

func (f *fetching) hasLocked(key fetchKey) bool {
	_, found := f.keys[key]
	return found
}

// awaitIdle waits until nobody is asking the question that keyLocked gives.
func (f *fetching) awaitIdle(c caller, keyLocked func() fetchKey) {
	_ = f.await(c.allowStale(true), func() bool { return !f.hasLocked(keyLocked()) })
}
