package faults

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"stagefs/test/load"
	"stagefs/test/node"
)

func TestACopyThatIsOverwrittenDuringAReadGivesNoWrongByte(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const readSize = 128 * node.KiB
		want := n.Put("shard", 2*readSize)[:readSize]
		reader := n.Open(n.Mount("--ttl=1h").Path("shard"), os.O_RDONLY)
		var reads atomic.Int64
		var stop atomic.Bool
		reading := begin(n, func() error {
			for !stop.Load() {
				got, err := readAt(reader, 0, readSize)
				if err != nil {
					return err
				}
				if !bytes.Equal(got, want) {
					return errors.New("a read gave the other program's bytes")
				}
				reads.Add(1)
			}
			return nil
		})
		var overwritten int
		for range 150 {
			cachedAgain := reads.Load() + 10
			n.Eventually("the reader goes on", func() bool { return reads.Load() > cachedAgain || reading.ended() })
			overwritten += load.Overwritten.Under(filepath.Join(n.Cache, "data"))
		}
		stop.Store(true)
		n.Must(reading.wait())
		expect(n, overwritten > 0, "the file was never cached")
	})
}
