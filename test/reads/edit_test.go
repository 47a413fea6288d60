package reads

import (
	"errors"
	"io"
	"os"
	"syscall"
	"testing"

	"stagefs/test/node"
)

func TestAnEditInWhatAnOpenFileHasReadIsNeverMixedIn(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("table", 60*MiB)
		held := n.Open(n.Mount().Path("table"), os.O_RDONLY)
		_, err := io.CopyN(io.Discard, held, 4*MiB)
		n.Must(err)
		writer := n.Open(backing(n, "table"), os.O_WRONLY)
		for _, at := range []int64{3 * MiB, 59 * MiB} {
			_, err = writer.WriteAt([]byte("EDIT"), at)
			n.Must(err)
		}
		if _, err := held.ReadAt(make([]byte, 4), 59*MiB); !errors.Is(err, syscall.ESTALE) {
			t.Errorf("after the old bytes, the reader got new ones (%v)", err)
		}
	})
}
