package cache

// User is a [Cache] under the names that package fs uses.
type User struct{ *Cache }

// NewUser is [Cache.CountIn].
func (c *Cache) NewUser(counters *Counters) *User {
	c.CountIn(counters)
	return &User{c}
}

// Close is [Cache.Leave].
func (u *User) Close() { u.Leave() }

// Declared is [Cache.Declare].
func (u *User) Declared(string) { u.Declare() }

// Stats is [Cache.State].
func (c *Cache) Stats() State { return c.State() }
