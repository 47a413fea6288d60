package invalidate

import (
	"slices"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/internal/base/proc"
)

// pruneBatch is how many nodes one notifier deals with before others get a turn.
const pruneBatch = 1024

// Prune has the kernel forget nodes, which it would otherwise keep until the machine is short of
// memory. It waits without a limit, so it is for a goroutine that nobody waits for.
//
// Before Linux 6.18 the only way is to take a name away, whether it is in use or not. There,
// directories stay, since one may be a program's working directory, and so do files that have the
// name of a mount point.
func (k *Kernel) Prune(nodes []inode.Surplus) {
	for batch := range slices.Chunk(nodes, pruneBatch) {
		var ids []uint64
		for _, n := range batch {
			ids = append(ids, n.ID)
		}
		if !k.device.Prune(ids) {
			k.unhashFiles(nodes)
			return
		}
	}
}

func (k *Kernel) unhashFiles(nodes []inode.Surplus) {
	mounted := proc.NamesOfMounts()
	var names []device.Name
	for _, n := range nodes {
		if !n.IsDir && !mounted[n.Key.Name] {
			names = append(names, device.Name(n.Key))
		}
	}
	for batch := range slices.Chunk(names, pruneBatch) {
		k.device.Unhash(batch)
	}
}
