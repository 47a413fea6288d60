package settle

import (
	"time"

	"stagefs/cache"
	"stagefs/internal/origin"
)

// Some clients, such as MooseFS's, give a file's new bytes a moment before its new times. The check
// that follows each fetch then passes, and a copy that is fetched in parts has parts of two versions.

// lookAgainLater has a version looked at once more, when a settle window has passed without a fetch of it.
func (c *Checker) lookAgainLater(path string, as *origin.Identity, version cache.Version) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := fileVersion{path, version}
	if timer := c.looks[key]; timer != nil {
		timer.Reset(origin.SettleWindow)
		return
	}
	c.looks[key] = time.AfterFunc(origin.SettleWindow, func() {
		c.mu.Lock()
		delete(c.looks, key)
		c.mu.Unlock()
		c.files.LookAgain(path, as, version)
	})
}

// cancelLooks is for the end of a mount. The next one gets the new times when it opens the file, so it
// never uses such a copy.
func (c *Checker) cancelLooks() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, timer := range c.looks {
		timer.Stop()
	}
	clear(c.looks)
}
