package device

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/proc"
)

// Kernel makes the kernel forget what it has cached of one mount.
//
// Dropping a name waits for the directory's lock, and dropping pages for the reads and writes of
// them. Whoever holds those may be waiting for the very request that wants to invalidate, so no caller
// waits without a limit, and none may hold the mount's lock. An invalidation that is not waited for
// still takes place.
type Kernel struct{ device *Device }

// Kernel returns the connection's.
func (d *Device) Kernel() *Kernel { return &Kernel{d} }

func (w Wait) run(invalidate func()) {
	if w == NoWait {
		go invalidate()
	} else {
		await.AtMost(time.Duration(w), invalidate)
	}
}

// Attr makes the kernel ask again for a node's attributes. It never has to wait.
func (k *Kernel) Attr(node uint64) { _ = k.device.send(inodeNotification(node, -1)) }

// PagesFrom drops a node's attributes, and its pages from an offset on at least. The kernel first
// writes those that are dirty.
func (k *Kernel) PagesFrom(node uint64, off int64, wait Wait) {
	wait.run(func() { k.dropPages(node, off) })
}

// Name makes the kernel look a name up again.
func (k *Kernel) Name(name inode.Key, wait Wait) { k.Many(nil, []inode.Key{name}, wait) }

// Unhash is Name for a name whose node the kernel is to forget, once nothing uses it. It does not wait.
// It is only for a mount in which nothing is mounted, and no program has its working directory.
func (k *Kernel) Unhash(name inode.Key) { go k.device.unhash([]inode.Key{name}) }

// Many drops the pages of those nodes, and then those names.
func (k *Kernel) Many(nodes []uint64, names []inode.Key, wait Wait) {
	if len(nodes)+len(names) == 0 {
		return
	}
	wait.run(func() {
		for _, node := range nodes {
			k.dropPages(node, 0)
		}
		for _, name := range names {
			entry := fuse.NotifyInvalEntryOut{Parent: name.Parent, NameLen: uint32(len(name.Name)), Flags: fuse.EXPIRE_ONLY}
			k.notify(notificationOf(fuse.NOTIFY_INVAL_ENTRY, bytesOf(&entry), []byte(name.Name+"\x00")))
		}
	})
}

// Growth shows that an open file has grown, before a reply does. stillTrue is asked in between.
//
// The kernel pads a file's last page with zeros. Told of a larger size, it takes that up first and
// drops the page afterwards, so a second reader could get the padding as data. Hence the pages go
// first. That makes the kernel ignore the reply's size, which is therefore given apart.
func (k *Kernel) Growth(node uint64, size int64, stillTrue func() bool) {
	if k.device.reopens.isLookingUp(node) { // The reply may be to that lookup, which a drop of its own would repeat without end.
		return
	}
	ForReads.run(func() {
		k.dropPages(node, 0)
		if stillTrue() {
			k.extend(node, size)
		}
	})
}

// dropPages reopens a file that is open. A notification is for all others, and for one that is out of reach.
func (k *Kernel) dropPages(node uint64, off int64) {
	reopens := &k.device.reopens
	for {
		file, isOpen := k.device.fs.OpenAs(node)
		if !isOpen {
			break
		}
		if reopens.dropPages(node, file) {
			// This comes last, since it makes the kernel ignore a reply that would have dropped the pages sooner.
			k.Attr(node)
			return
		}
		if !file.MayBeDirty || !reopens.userIsExiting(node) {
			break
		}
		time.Sleep(exitCheck)
	}
	k.notify(inodeNotification(node, off))
}

// extend raises the kernel's size of a node, and changes no data. It waits for a read of the last page.
//
// Only a store does that, and not an empty one. So this stores the last byte from an address that
// has none: the kernel takes up the size, and then fails to copy.
func (k *Kernel) extend(node uint64, size int64) {
	store := bytesOf(&fuse.NotifyStoreOut{Nodeid: node, Offset: uint64(size - 1), Size: 1})
	head := append(outHeader(0, fuse.NOTIFY_STORE_CACHE, len(store)+1), store...)
	parts := [2]unix.Iovec{{Base: &head[0], Len: uint64(len(head))}, {Base: nil, Len: 1}}
	k.device.onNotifier(func(fd int) {
		_, _, _ = unix.Syscall(unix.SYS_WRITEV, uintptr(fd), uintptr(unsafe.Pointer(&parts)), uintptr(len(parts)))
	})
}

func (k *Kernel) notify(message []byte) {
	k.device.onNotifier(func(fd int) { _, _ = unix.Write(fd, message) })
}

// inodeNotification drops a node's attributes, and its pages from off on unless that is negative.
func inodeNotification(node uint64, off int64) []byte {
	return notificationOf(fuse.NOTIFY_INVAL_INODE, bytesOf(&fuse.NotifyInvalInodeOut{Ino: node, Off: off}))
}

func notificationOf(code fuse.Status, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(outHeader(0, code, len(body)), body...)
}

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
