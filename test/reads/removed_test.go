package reads

import (
	"bytes"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestAFileThatIsOpenOrMappedOutlivesItsRemovalElsewhere(t *testing.T) {
	eachReadPath(t, func(t *testing.T, n *node.Node, flags ...string) {
		data := n.Put("mapped", 32*MiB)
		n.PutBytes("open", data)
		n.Mount(flags...)
		file := n.Open(n.Path("mapped"), os.O_RDONLY)
		weights := n.Map(file, unix.PROT_READ)
		n.Must(file.Close())
		held, head := n.Open(n.Path("open"), os.O_RDONLY), make([]byte, 1)
		_, err := held.Read(head)
		n.Must(err)
		if weights[0] != data[0] || head[0] != data[0] {
			t.Fatal("the first byte is wrong")
		}
		n.Sh(n.Backing, "rm mapped open")

		// Passing the mapping to write(2) gives EFAULT where touching it would give SIGBUS.
		n.Must(os.WriteFile(n.Root+"/copy", weights, 0o644))
		n.CheckHolds(n.Root+"/copy", string(data))
		if rest, err := io.ReadAll(held); err != nil || !bytes.Equal(rest, data[1:]) {
			t.Errorf("the open file gave %d more bytes and %v", len(rest), err)
		}
	})
}

func TestCopyingASparseFileFetchesNoHoles(t *testing.T) {
	eachReadPath(t, func(t *testing.T, n *node.Node, flags ...string) {
		n.Put("image", MiB)
		n.Sh(n.Backing, "truncate -s 512M image; echo end >> image")
		n.Touched()
		n.Mount(flags...)
		if fetched := n.Fetched(func() { n.Sh(n.Root, "cp mnt/image copy") }); fetched > 64*MiB {
			t.Errorf("%d MiB were fetched for 1 MiB of data", fetched/MiB)
		}
		n.Sh(n.Root, "cmp copy backing/image")
	})
}
