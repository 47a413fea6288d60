package cache

// Room is leave to displace whatever has not been used since it was given.
type Room struct {
	rights rights
	// Bytes is the most that the cache could hold, with what is pinned left in place.
	Bytes int64
}

// Room is for one request to fill many files, which then do not displace each other.
func (c *Cache) Room() Room {
	<-c.loaded
	c.upkeep.Lock() // After a kill, there is no room until the directory has been looked through.
	defer c.upkeep.Unlock()
	disk, err := c.space()
	c.mu.Lock()
	defer c.mu.Unlock()
	room := Room{rights: rights{true, c.policy.Now()}}
	if err != nil || c.fault != nil {
		return room
	}
	room.Bytes = c.ledger.used - c.ledger.shortfall(need{}, disk).bytes
	for it := range c.under("/") {
		if it.Value.pins > 0 {
			room.Bytes -= it.Value.present()
		}
	}
	room.Bytes = max(0, room.Bytes)
	return room
}

// HasRoom reports whether that many bytes fit without displacing anything.
func (c *Cache) HasRoom(bytes int64) bool {
	disk, err := c.space()
	c.mu.Lock()
	defer c.mu.Unlock()
	return err == nil && c.fault == nil && c.ledger.shortfall(need{bytes, 1}, disk).met()
}

// Fill copies the whole version, and reports whether there was room. progress is told of bytes
// as they become present, and of none while waiting; its error ends the fill.
func (r *Reader) Fill(room Room, progress func(bytes int64) error) (bool, error) {
	return r.fill(room.rights, maxAhead/2, progress)
}

// Guess copies a file that may be read soon, into free room only, and reports whether there was
// any. Until it is read, the copy is the first to be evicted.
func (u *User) Guess(path string, version Version, source Source) (bool, error) {
	r := u.open(path, version, source)
	defer r.Close()
	u.cache.mu.Lock()
	if e := &r.item.Value; e.users == 0 && e.partial != nil {
		e.ahead = true
	}
	u.cache.mu.Unlock()
	return r.fill(rights{}, 1, func(int64) error { return nil })
}

// fill fetches every absent chunk, that many at once, until one fails or the reader closes.
func (r *Reader) fill(may rights, parallel int, progress func(bytes int64) error) (complete bool, err error) {
	c := r.user.cache
	it, u := r.enter()
	c.mu.Unlock()
	if it == nil {
		return false, nil
	}
	defer c.release(it)
	e := &it.Value
	var running []*fetch
	for next := int64(0); ; running = running[1:] {
		present := int64(0)
		c.mu.Lock()
		for ; r.item == it && next < e.chunks() && len(running) < parallel; next++ {
			switch f := u.fetches[next]; {
			case e.has(next):
				present += e.chunkLength(next)
			case f != nil:
				running = append(running, f)
			default:
				running = append(running, r.start(next, purpose{rights: may}))
			}
		}
		complete = e.partial == nil
		c.mu.Unlock()
		if err := progress(present); err != nil || len(running) == 0 {
			return complete, err
		}
		f := running[0]
		if err := f.wait(func() error { return progress(0) }); err != nil {
			return false, err
		}
		if !f.stored {
			return false, f.err
		}
		if err := progress(e.chunkLength(f.chunk)); err != nil {
			return false, err
		}
	}
}
