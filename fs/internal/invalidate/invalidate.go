// Package invalidate sends every notification that makes the kernel forget what it has cached.
//
// Dropping a name waits for the directory's lock, and dropping pages for the reads and writes of
// them. Whoever holds those may be waiting for the very request that wants to notify, so no caller
// waits without a limit, and none may hold the mount's lock. A notification that is not waited for
// is still sent.
package invalidate

import (
	"time"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/internal/base/await"
)

// Wait is how long a caller waits for the kernel to act.
type Wait time.Duration

const (
	// NoWait is for a caller that holds, in the kernel, what the notification needs.
	NoWait Wait = 0
	// Briefly is for a change that should show at once, but whose call does not depend on that.
	Briefly = Wait(200 * time.Millisecond)
	// ForReads is for a reply that should come after the reads that the kernel has in flight.
	ForReads = Wait(2 * time.Second)
	// Fully is for a call that promises fresh data. Only a stuck origin makes it run out.
	Fully = Wait(10 * time.Second)
)

// Kernel is the kernel's cache of one mount.
type Kernel struct{ device *device.Device }

// New notifies through that device.
func New(d *device.Device) *Kernel { return &Kernel{d} }

func (w Wait) run(notify func()) {
	if w == NoWait {
		go notify()
	} else {
		await.AtMost(time.Duration(w), notify)
	}
}

// Attr makes the kernel ask again for a node's attributes. It never has to wait.
func (k *Kernel) Attr(node uint64) { k.device.DropAttr(node) }

// Pages drops a node's attributes and pages. The kernel first writes those that are dirty.
func (k *Kernel) Pages(node uint64, wait Wait) { k.PagesFrom(node, 0, wait) }

// PagesFrom is Pages for the part from an offset on.
func (k *Kernel) PagesFrom(node uint64, off int64, wait Wait) {
	wait.run(func() { k.device.DropPages(node, off) })
}

// Name makes the kernel look a name up again.
func (k *Kernel) Name(name inode.Key, wait Wait) { k.Many(nil, []inode.Key{name}, wait) }

// Many drops the pages of those nodes, and then those names.
func (k *Kernel) Many(nodes []uint64, names []inode.Key, wait Wait) {
	if len(nodes)+len(names) == 0 {
		return
	}
	wait.run(func() {
		for _, node := range nodes {
			k.device.DropPages(node, 0)
		}
		for _, name := range names {
			k.device.DropName(name.Parent, name.Name)
		}
	})
}

// Growth shows that an open file has grown, before a reply does. stillTrue is asked in between.
//
// The kernel pads a file's last page with zeros. Told of a larger size, it takes that up first and
// drops the page afterwards, so a second reader could get the padding as data. Hence the pages go
// first. That makes the kernel ignore the reply's size, which is therefore given apart.
func (k *Kernel) Growth(node uint64, size int64, stillTrue func() bool) {
	ForReads.run(func() {
		k.device.DropPages(node, 0)
		if stillTrue() {
			k.device.Extend(node, size)
		}
	})
}
