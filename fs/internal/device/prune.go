package device

import (
	"encoding/binary"
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Prune has the kernel forget those of the nodes that nothing uses. It reports false if the kernel
// is older than Linux 6.18, and cannot.
func (d *Device) Prune(nodes []uint64) (supported bool) {
	ids := make([]byte, 0, 8*len(nodes))
	for _, node := range nodes {
		ids = binary.NativeEndian.AppendUint64(ids, node)
	}
	message := notificationOf(fuse.NOTIFY_PRUNE, bytesOf(&fuse.NotifyPruneOut{Count: uint32(len(nodes))}), ids)
	var err error
	d.onNotifier(func(fd int) { _, err = unix.Write(fd, message) })
	return !errors.Is(err, unix.EINVAL)
}

// Name is a name in a directory.
type Name struct {
	Parent uint64
	Name   string
}

// Unhash takes names out of the kernel's tree, which makes it forget their nodes once nothing uses
// them. It also unmounts whatever is mounted there, and breaks getcwd in a directory. It waits for
// calls in each name's directory.
func (d *Device) Unhash(names []Name) {
	d.onNotifier(func(fd int) {
		for _, name := range names {
			entry := fuse.NotifyInvalEntryOut{Parent: name.Parent, NameLen: uint32(len(name.Name))}
			_, _ = unix.Write(fd, notificationOf(fuse.NOTIFY_INVAL_ENTRY, bytesOf(&entry), []byte(name.Name+"\x00")))
		}
	})
}
