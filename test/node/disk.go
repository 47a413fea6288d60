package node

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

type loopDisk struct {
	image string
	empty int64 // bytes in use before anything was written
}

// LoopDisk puts a real ext4 disk of that size under Disk. It needs root.
func (n *Node) LoopDisk(mebibytes int) {
	n.t.Helper()
	n.LoopDiskInodes(mebibytes, 8192)
}

// LoopDiskInodes is LoopDisk with a chosen number of inodes.
func (n *Node) LoopDiskInodes(mebibytes, inodes int) {
	n.t.Helper()
	n.NeedRoot("a loop disk")
	n.Need("mkfs.ext4")
	n.disk.image = filepath.Join(n.Root, "disk.img")
	n.Must(os.WriteFile(n.disk.image, nil, 0o600))
	n.Must(os.Truncate(n.disk.image, int64(mebibytes)*MiB))
	root := n.As(0)
	root.Exec("mkfs.ext4", "-q", "-m0", "-b4096", fmt.Sprint("-N", inodes), "-Jsize=4", n.disk.image)
	root.Exec("mount", "-o", "loop", n.disk.image, n.Disk)
	n.Must(os.Chmod(n.Disk, os.ModeSticky|0o777))
	n.disk.empty = n.DiskUsed()
}

// DiskStats is statfs of the loop disk.
func (n *Node) DiskStats() (stats unix.Statfs_t) {
	n.t.Helper()
	if n.disk.image == "" {
		n.t.Fatalf("%s is not a loop disk: call LoopDisk first", n.Disk)
	}
	n.Must(unix.Statfs(n.Disk, &stats))
	return stats
}

// DiskUsed is how many bytes of the loop disk have been taken since it was made.
func (n *Node) DiskUsed() int64 {
	n.t.Helper()
	stats := n.DiskStats()
	return int64(stats.Blocks-stats.Bfree)*stats.Frsize - n.disk.empty
}

// FillDisk takes every free block of the loop disk, as an outsider would, until free is called.
func (n *Node) FillDisk() (free func()) {
	n.t.Helper()
	n.needLoopDisk()
	hog := filepath.Join(n.Disk, "hog")
	n.As(0).Try("dd", "if=/dev/zero", "of="+hog, "bs=64k") // It ends with ENOSPC.
	return func() { n.Must(os.Remove(hog)) }
}

// CutDiskPower stops the loop disk without flushing it; every later call on it fails.
func (n *Node) CutDiskPower() {
	n.t.Helper()
	n.needLoopDisk()
	const ext4Shutdown, noFlush = 0x8004587D, 2
	disk, err := os.Open(n.Disk)
	n.Must(err)
	defer disk.Close()
	n.Must(unix.IoctlSetPointerInt(int(disk.Fd()), ext4Shutdown, noFlush))
}

// RestoreDiskPower mounts the loop disk again, as a reboot would. It waits until nothing uses it.
func (n *Node) RestoreDiskPower() {
	n.t.Helper()
	n.needLoopDisk()
	n.Eventually("the disk is let go", func() bool { return unix.Unmount(n.Disk, 0) == nil })
	n.As(0).Exec("mount", "-o", "loop", n.disk.image, n.Disk)
}

// needLoopDisk keeps power cuts and FillDisk off the machine's own disk.
func (n *Node) needLoopDisk() {
	n.t.Helper()
	if n.disk.image == "" || !Mounted(n.Disk) {
		n.t.Fatalf("%s is not a loop disk: call LoopDisk first", n.Disk)
	}
}
