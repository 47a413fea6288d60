package node

import (
	"bytes"
	"os"
)

// FlipBitOnDisk changes one bit of the loop disk where it holds those bytes, which must lie within
// one block. It goes behind the file system's back, so no time moves. It waits until nothing uses the disk.
func (n *Node) FlipBitOnDisk(content []byte) {
	n.t.Helper()
	n.needLoopDisk()
	root := n.As(0)
	n.Eventually("the disk is let go", func() bool { return root.Command("umount", n.Disk).Run() == nil })
	at := bytes.Index(n.Read(n.disk.image), content)
	if at < 0 {
		n.t.Fatalf("those bytes are not on the disk")
	}
	image := n.Open(n.disk.image, os.O_WRONLY)
	_, err := image.WriteAt([]byte{content[0] ^ 1}, int64(at))
	n.Must(err)
	n.Must(image.Close())
	root.Exec("mount", "-o", "loop", n.disk.image, n.Disk)
}
