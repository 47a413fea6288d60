package fs

import "time"

// growthPatience is how long a reply waits for the reads that the kernel has in flight.
const growthPatience = 2 * time.Second

// showGrowth comes before a reply that gives the kernel a node's size.
//
// The kernel pads a file's last page with zeros. Told of a larger size, it takes that up first and
// drops the page afterwards, so a second reader could get the padding as data. Hence the page
// goes first. That makes the kernel ignore the reply's size, which is therefore given apart.
func (m *Mount) showGrowth(n *node) {
	f, size := n.file, n.attr.Size
	switch {
	case f == nil || f.backing != 0 || m.config.Scratch != nil:
	case size <= f.shown:
		f.shown = size
	case m.origin.Down() != nil: // Each try would only be one more thread behind a read that hangs.
	default:
		m.after(func() {
			m.briefly(growthPatience, func() {
				m.device.DropPages(n.id, 0)
				m.locked(func() {
					if n.attr.Size >= size {
						f.shown = max(f.shown, size)
						m.after(func() { m.device.Extend(n.id, size) })
					}
				})
			})
		})
	}
}
