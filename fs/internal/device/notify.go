package device

import (
	"slices"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func notificationOf(code fuse.Status, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(outHeader(0, code, len(body)), body...)
}

// onNotifier runs send, which may wait for kernel locks, where that is safe; see notifier.go.
func (d *Device) onNotifier(send func(fd int)) {
	d.mu.Lock()
	clone := d.clone
	if clone != nil {
		defer clone.Hold().Release()
	}
	d.mu.Unlock()
	if notifiers := pool(); notifiers != nil && clone != nil {
		notifiers.run(clone.N, send)
		return
	}
	_ = d.use(func(fd int) error {
		send(fd)
		return nil
	})
}

func (d *Device) notifyAndWait(message []byte) {
	d.onNotifier(func(fd int) { _, _ = unix.Write(fd, message) })
}

// DropAttr makes the kernel ask again for a node's attributes. It does not block.
func (d *Device) DropAttr(node uint64) {
	_ = d.send(notificationOf(fuse.NOTIFY_INVAL_INODE, bytesOf(&fuse.NotifyInvalInodeOut{Ino: node, Off: -1})))
}

// DropPages is DropAttr for the pages from off on too. It waits for reads and writes of them.
func (d *Device) DropPages(node uint64, off int64) {
	d.notifyAndWait(notificationOf(fuse.NOTIFY_INVAL_INODE, bytesOf(&fuse.NotifyInvalInodeOut{Ino: node, Off: off})))
}

// Extend raises the kernel's size of a node, and changes no data. It waits for a read of the last page.
//
// Only a store does that, and not an empty one. So this stores the last byte from an address that
// has none: the kernel takes up the size, and then fails to copy.
func (d *Device) Extend(node uint64, size int64) {
	store := bytesOf(&fuse.NotifyStoreOut{Nodeid: node, Offset: uint64(size - 1), Size: 1})
	head := append(outHeader(0, fuse.NOTIFY_STORE_CACHE, len(store)+1), store...)
	parts := [2]unix.Iovec{{Base: &head[0], Len: uint64(len(head))}, {Base: nil, Len: 1}}
	d.onNotifier(func(fd int) {
		_, _, _ = unix.Syscall(unix.SYS_WRITEV, uintptr(fd), uintptr(unsafe.Pointer(&parts)), uintptr(len(parts)))
	})
}

// DropName makes the kernel look a name up again. It waits for calls in that directory.
func (d *Device) DropName(parent uint64, name string) {
	entry := fuse.NotifyInvalEntryOut{Parent: parent, NameLen: uint32(len(name)), Flags: fuse.EXPIRE_ONLY}
	d.notifyAndWait(notificationOf(fuse.NOTIFY_INVAL_ENTRY, bytesOf(&entry), []byte(name+"\x00")))
}
