package settle

import (
	"time"

	"stagefs/cache"
	"stagefs/internal/origin"
	"stagefs/internal/sys/await"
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
		c.looking++
		c.mu.Unlock()
		c.files.LookAgain(path, as, version)
		c.mu.Lock()
		c.looking--
		c.mu.Unlock()
	})
}

// finishLooks is for the end of a mount. The next one gets the new times when it opens a file, so
// most looks are needless. The others are waited for, and what is still in doubt then is distrusted.
func (c *Checker) finishLooks(limit time.Duration) {
	c.cancelLooks(func(version cache.Version) bool { return !c.files.ShowsEditsLate(version) })
	await.Until(limit, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(c.looks) == 0 && c.looking == 0
	})
	for _, path := range c.cancelLooks(func(cache.Version) bool { return true }) {
		c.files.Distrust(path)
	}
}

func (c *Checker) cancelLooks(chosen func(cache.Version) bool) (paths []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, timer := range c.looks {
		if chosen(key.version) {
			timer.Stop()
			delete(c.looks, key)
			paths = append(paths, key.path)
		}
	}
	return paths
}
