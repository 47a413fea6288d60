//go:build vm

package vm

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	rankCount = 2
	blockSize = 1000 // Every rank's block lies in the file's first page.
	rankSteps = 20
)

// A rank makes the system calls of ROMIO, the MPI-IO of MPICH. ROMIO picks its driver by statfs,
// and only its driver for NFS locks the ranges that it reads and writes. A stagefs mount gets no locks.
type rank struct {
	g           *guest
	file        *os.File
	locksRanges bool
}

func (g *guest) openRank(path string) rank {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	g.must(err)
	g.Cleanup(func() { g.must(file.Close()) })
	var system unix.Statfs_t
	g.must(unix.Statfs(path, &system))
	return rank{g: g, file: file, locksRanges: system.Type == unix.NFS_SUPER_MAGIC}
}

// setLock takes a lock of the open file, since the ranks are one process and would share a process's locks.
func (r rank) setLock(kind int16, offset, length int) {
	if r.locksRanges {
		lock := unix.Flock_t{Type: kind, Start: int64(offset), Len: int64(length)}
		r.g.must(unix.FcntlFlock(r.file.Fd(), unix.F_OFD_SETLKW, &lock))
	}
}

func (r rank) write(offset int, data []byte) {
	r.setLock(unix.F_WRLCK, offset, len(data))
	defer r.setLock(unix.F_UNLCK, offset, len(data))
	_, err := r.file.WriteAt(data, int64(offset))
	r.g.must(err)
}

func (r rank) read(length int) []byte {
	r.setLock(unix.F_RDLCK, 0, length)
	defer r.setLock(unix.F_UNLCK, 0, length)
	data := make([]byte, length)
	_, err := r.file.ReadAt(data, 0)
	r.g.must(err)
	return data
}

// exchangeBlocks has each writer write its block and sync, and then every rank read all the blocks.
// ROMIO skips the fsync of a rank that has written nothing since its last one, so no call stands
// between another rank's fsync and a read.
func exchangeBlocks(g *guest, path string, ranks, writers []rank) {
	var oldReads, lossySteps int
	for step := byte(1); step <= rankSteps; step++ {
		block := bytes.Repeat([]byte{step}, blockSize)
		for i, writer := range writers {
			writer.write(i*blockSize, block)
		}
		for _, writer := range writers {
			g.must(writer.file.Sync())
		}
		want := bytes.Repeat(block, len(writers))
		for _, reader := range ranks {
			if !bytes.Equal(reader.read(len(want)), want) {
				oldReads++
			}
		}
		onServer, err := os.ReadFile(path)
		g.must(err)
		if !bytes.HasPrefix(onServer, want) {
			lossySteps++
		}
	}
	if oldReads > 0 {
		g.Errorf("%d of %d reads gave old bytes", oldReads, rankSteps*len(ranks))
	}
	if lossySteps > 0 {
		g.Errorf("the server lacked a synced block after %d of %d steps", lossySteps, rankSteps)
	}
}

// An NFS client writes back whole pages, with whatever it last saw of the other rank's block.
func TestRanksOnTwoNFSClientsReadEachOthersSyncedBlocks(t *testing.T) {
	for _, s := range subjects() {
		for writers := 1; writers <= rankCount; writers++ {
			t.Run(fmt.Sprintf("%s/writers=%d", s.name, writers), func(t *testing.T) {
				g := newExport(t)
				g.sh(root, "head -c 8192 /dev/zero > $TRUTH/field; chmod 666 $TRUTH/field")
				var ranks []rank
				for range rankCount {
					ranks = append(ranks, g.openRank(g.addClient(s, root)+"/field"))
				}
				exchangeBlocks(g, g.truth+"/field", ranks, ranks[:writers])
			})
		}
	}
}
