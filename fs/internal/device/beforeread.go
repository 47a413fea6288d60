package device

import (
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/proc"
)

// The kernel ignores the reply to a GETATTR if a notification, or the reply to another thread, has
// overtaken it. The read that asked then goes ahead with the old size and the old pages. So where
// those may be wrong, a notifier puts them right before the reply is sent.
//
// It reaches the file through the reader's descriptor, and sends no notification. If /proc hides the
// reader, the reply has to do.

// PagesBeforeRead drops the pages of a file whose reader waits for a GETATTR.
func (k *Kernel) PagesBeforeRead(node uint64, reader uint32) {
	k.beforeRead(node, reader, k.device.reopens.reopen)
}

// SizeBeforeRead makes sure that the kernel has that size, or a newer one, for such a file.
func (k *Kernel) SizeBeforeRead(node uint64, reader uint32, size int64) {
	k.beforeRead(node, reader, func(node uint64, w way) bool {
		thread := <-pool().idle
		defer func() { pool().idle <- thread }()
		return thread.Do(func() error { return refreshSize(w.path, node, uint64(size)) }) == nil
	})
}

func (k *Kernel) beforeRead(node uint64, reader uint32, try visit) {
	ForReads.run(func() {
		if file, isOpen := k.device.fs.OpenAs(node); isOpen {
			k.device.reopens.reach(node, file, proc.Thread(reader), try)
		}
	})
}

// sizeTries bounds refreshSize for a file whose replies keep being overtaken.
const sizeTries = 16

// refreshSize has the kernel ask for a node's attributes until it keeps the size that it is told.
func refreshSize(path string, node, told uint64) error {
	fd, err := findNode(path, node)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for range sizeTries {
		kept, err := sizeOf(fd, unix.AT_STATX_DONT_SYNC)
		if err != nil || kept == told {
			return err
		}
		told, err = sizeOf(fd, unix.AT_STATX_FORCE_SYNC)
		if err != nil {
			return err
		}
	}
	return nil
}

func sizeOf(fd, sync int) (uint64, error) {
	var attr unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|sync, unix.STATX_SIZE, &attr)
	return attr.Size, err
}
