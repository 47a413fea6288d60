package writes

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// MPICH's MPI_File_sync makes no system call on a rank that has written nothing.
func TestADescriptorThatAlsoWritesReadsAnotherNodesWriteAtOnce(t *testing.T) {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	node.Run(t, func(n *node.Node) {
		n.PutBytes("field", make([]byte, 8192))
		n.Mount("--ttl=1h").Warm("field")
		// A FUSE client can serve an old page to a read that races with a stat. That is the origin's doing.
		n.Network(node.Net{"no_pages": 1})
		ours, theirs := n.Open(n.Path("field"), os.O_RDWR), n.Open(n.BackingPath("field"), os.O_RDWR)
		for step := range byte(20) {
			_, err := theirs.WriteAt([]byte{step}, 4096)
			n.Must(err)
			sees := func() bool {
				got := []byte{0}
				_, err := ours.ReadAt(got, 4096)
				return err == nil && got[0] == step
			}
			if hasDirectMappings := major > 6 || major == 6 && minor >= 6; !hasDirectMappings {
				n.Eventually("the write shows", sees)
			} else if !sees() {
				t.Fatalf("the write of step %d does not show", step)
			}
		}
	})
}
