package upgrade

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m) }

// readCached reads all that the fixture has cached, and returns what that cost the origin.
func readCached(n *node.Node) int64 {
	n.T().Helper()
	return n.Fetched(func() {
		n.Check(wholeFiles...)
		file := n.Open(n.Path(partialFile), os.O_RDONLY)
		defer file.Close()
		got := make([]byte, 4096)
		_, err := file.ReadAt(got, partialChunk*node.MiB)
		n.Must(err)
		if !bytes.HasPrefix(n.Read(n.BackingPath(partialFile))[partialChunk*node.MiB:], got) {
			n.T().Errorf("wrong bytes in %s", partialFile)
		}
	})
}

// records returns the index's records by id.
func records(n *node.Node) map[uint64][]byte {
	found := map[uint64][]byte{}
	editIndex(n, func(id uint64, record []byte) []byte {
		found[id] = record
		return record
	})
	return found
}

// migrate mounts and unmounts until every record has checksums.
func migrate(n *node.Node) {
	n.T().Helper()
	const flags, summed = 44, 2
	n.Eventually("every record has checksums", func() bool {
		n.Mount().Stop()
		for _, record := range records(n) {
			if record[flags]&summed == 0 {
				return false
			}
		}
		return true
	})
}

// overwrite changes one byte of a cache file and puts its mtime back.
func overwrite(n *node.Node, path string, off int64) {
	info, err := os.Stat(path)
	n.Must(err)
	file := n.Open(path, os.O_WRONLY)
	_, err = file.WriteAt([]byte{0xff}, off)
	n.Must(err)
	n.Must(file.Close())
	n.Must(os.Chtimes(path, time.Time{}, info.ModTime()))
}

func TestAFormat1CacheOpensWhole(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		layDownFormat1(n)
		for range 2 {
			n.Mount()
			if fetched := readCached(n); fetched != 0 {
				t.Errorf("%d cached bytes were fetched again", fetched)
			}
			n.Stop()
		}
		n.CheckHolds(filepath.Join(n.Cache, "format"), "stagefs cache format 2\n")
		n.Mount()
		if fetched := n.Fetched(func() { n.Check(partialFile) }); fetched != 7*node.MiB {
			t.Errorf("%d bytes were fetched for the seven chunks that were missing", fetched)
		}
		n.CheckWarm(partialFile)
	})
}

func TestAMigrationThatWasCutShortIsFinished(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		layDownFormat1(n)
		old := records(n)
		migrate(n)
		restored := 0
		editIndex(n, func(id uint64, record []byte) []byte {
			restored++
			if restored%2 == 0 {
				return old[id]
			}
			return record
		})
		n.Mount()
		if fetched := readCached(n); fetched != 0 {
			t.Errorf("%d cached bytes were fetched again", fetched)
		}
		n.Stop()
		migrate(n)
		if kept := len(records(n)); kept != len(old) {
			t.Errorf("%d of %d copies are left", kept, len(old))
		}
	})
}

func TestCopiesThatWereChangedBeforeOrAfterTheMigrationAreNotServed(t *testing.T) {
	t.Parallel()
	for name, migrated := range map[string]bool{"before": false, "after": true} {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				cacheFiles := layDownFormat1(n)
				if migrated {
					migrate(n)
				}
				n.Touched() // The clock has to move on, so that the changes are later than the index.
				n.Settle()
				for _, name := range wholeFiles {
					overwrite(n, cacheFiles[name], 100)
				}
				overwrite(n, cacheFiles[partialFile], partialChunk*node.MiB+100)
				n.Mount()
				if readCached(n) == 0 {
					t.Error("nothing was fetched again")
				}
				n.Warm(slices.Concat(wholeFiles, []string{partialFile})...)
			})
		})
	}
}
