package cache

import (
	"maps"

	"stagefs/cache/internal/wire"
)

// Leave is for a mount that has ended. It ends the mount's pins, and the rank that its uses gave to copies.
func (c *Cache) Leave() {
	v := c.view
	v.mu.Lock()
	v.left = true
	v.toucher.queue = nil
	for path := range pacedLocked(v, maps.Keys(v.outbox.pins)) {
		v.unpinLocked(path)
	}
	v.outbox.report.Keeps = nil
	v.outbox.report.Left = true
	v.mu.Unlock()
	v.link.Sync()
}

// Declare says that the mount has opened, kept and pinned again all that its last process had. A new
// ledger evicts nothing until every live mount has said so, or it has waited long.
func (c *Cache) Declare() {
	v := c.view
	v.mu.Lock()
	defer v.mu.Unlock()
	v.outbox.declared = true
	v.outbox.report.Declared = true
	v.link.Flush()
}

// Keep marks a path's copy as used by the mount, and with pin keeps it until the mount leaves.
func (c *Cache) Keep(path string, pin bool) {
	v := c.view
	v.load(path)
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.left {
		return
	}
	if e := v.findLocked(path); e != nil {
		e.used = true
		v.reportLocked(e)
		v.packLocked(e)
	} else { // The ledger may still know a copy: it announces only whole ones.
		v.outbox.report.Keeps = appendHint(v.outbox.report.Keeps, path)
		v.link.FlushSoon()
	}
	if _, already := v.outbox.pins[path]; pin && !already {
		v.outbox.pins[path] = struct{}{}
		v.outbox.report.Pins = append(v.outbox.report.Pins, wire.Pin{Path: path, Pinned: true})
		v.link.Flush()
	}
}

// Unpin ends the mount's pin on a path's copy.
func (c *Cache) Unpin(path string) {
	v := c.view
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, pinned := v.outbox.pins[path]; pinned {
		v.unpinLocked(path)
	} else { // The pin may be from the mount's last process.
		v.outbox.report.Pins = appendHint(v.outbox.report.Pins, wire.Pin{Path: path})
	}
}

func (v *view) unpinLocked(path string) {
	delete(v.outbox.pins, path)
	v.outbox.report.Pins = append(v.outbox.report.Pins, wire.Pin{Path: path})
	v.link.FlushSoon()
}

// Load makes Has and Open know what is cached of a path's directory. The first time, it asks the
// ledger and may wait, but not for long.
func (c *Cache) Load(path string) { c.view.load(path) }

// Has reports whether all of that version is known to be cached. See [Cache.Load].
func (c *Cache) Has(path string, version Version) bool { return c.view.hasWhole(path, &version) }

// HasAnyVersion reports whether a path is known to have a whole copy. See [Cache.Load].
func (c *Cache) HasAnyVersion(path string) bool { return c.view.hasWhole(path, nil) }
