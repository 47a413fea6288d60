package device

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/internal/sys/proc"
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
		if !k.device.prune(ids) {
			k.unhashFiles(nodes)
			return
		}
	}
}

func (k *Kernel) unhashFiles(nodes []inode.Surplus) {
	mounted := proc.NamesOfMounts()
	var names []inode.Key
	for _, n := range nodes {
		if !n.IsDir && !mounted[n.Key.Name] {
			names = append(names, n.Key)
		}
	}
	for batch := range slices.Chunk(names, pruneBatch) {
		k.device.unhash(batch)
	}
}

// prune has the kernel forget those of the nodes that nothing uses. It reports false if the kernel
// is older than Linux 6.18, and cannot.
func (d *Device) prune(nodes []uint64) (supported bool) {
	ids := make([]byte, 0, 8*len(nodes))
	for _, node := range nodes {
		ids = binary.NativeEndian.AppendUint64(ids, node)
	}
	message := notificationOf(fuse.NOTIFY_PRUNE, bytesOf(&fuse.NotifyPruneOut{Count: uint32(len(nodes))}), ids)
	var err error
	d.onNotifier(func(fd int) { _, err = unix.Write(fd, message) })
	return !errors.Is(err, unix.EINVAL)
}

// unhash takes names out of the kernel's tree, which makes it forget their nodes once nothing uses
// them. It also unmounts whatever is mounted there, and breaks getcwd in a directory. It waits for
// calls in each name's directory.
func (d *Device) unhash(names []inode.Key) {
	d.onNotifier(func(fd int) {
		for _, name := range names {
			entry := fuse.NotifyInvalEntryOut{Parent: name.Parent, NameLen: uint32(len(name.Name))}
			_, _ = unix.Write(fd, notificationOf(fuse.NOTIFY_INVAL_ENTRY, bytesOf(&entry), []byte(name.Name+"\x00")))
		}
	})
}
