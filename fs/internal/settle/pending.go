package settle

import (
	"time"

	"stagefs/cache"
)

// Confirmed reports whether a version has settled, and all that was read of it before then has been
// read again.
func (c *Checker) Confirmed(path string, version cache.Version) bool {
	if !c.SettledAt(version.Ctime, time.Now()) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.pending[fileVersion{path, version}]
	return f == nil || c.settledLocked(version.Ctime, f.first)
}
