package upgrade

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"stagefs/internal/service/cachedir"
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
	n.Eventually("every record has checksums", func() bool {
		n.Mount().Stop()
		for _, record := range records(n) {
			if record[flagsAt]&flagSummed == 0 {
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

func TestACacheOfEachFormatOpensWhole(t *testing.T) {
	t.Parallel()
	for name, fixture := range map[string][]byte{"format 1": format1, "format 2": format2} {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				layDown(n, fixture)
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
		})
	}
}

// census counts the index's records of files, of pinned files, and of static directories.
type census struct{ files, pinned, directories int }

func takeCensus(n *node.Node) (c census) {
	for _, record := range records(n) {
		if isDirectoryRecord(record) {
			c.directories++
			continue
		}
		c.files++
		if record[flagsAt]&flagPinned != 0 {
			c.pinned++
		}
	}
	return c
}

func TestAFormat2CacheLosesItsDirectoryRecordsAndADeadMountsPin(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		layDown(n, format2)
		if before := takeCensus(n); before != (census{files: 4, pinned: 1, directories: 1}) {
			t.Fatalf("the fixture has %+v", before)
		}
		n.Mount().Stop()
		if after := takeCensus(n); after != (census{files: 4}) {
			t.Errorf("the index has %+v", after)
		}
		if left := strings.Fields(n.Sh(n.Cache, "find data -type f")); len(left) != 4 {
			t.Errorf("the cache files are %q", left)
		}
	})
}

func TestOutputsThatAFormat2CacheKeptAreFoundAndDelivered(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		layDown(n, format2)
		n.Mount().Stop()
		n.Stagefs("clean")
		var status struct {
			Kept []cachedir.KeptOutputs `json:"kept_outputs"`
		}
		n.Must(json.Unmarshal([]byte(n.Stagefs("status", "--json").Stdout), &status))
		if len(status.Kept) != 1 || filepath.Base(string(status.Kept[0].Destination)) != "results" {
			t.Fatalf("status shows %+v", status.Kept)
		}
		n.CheckHolds(filepath.Join(string(status.Kept[0].Path), "result"), "the only copy\n")

		// The fixture names a destination on the machine that made it.
		results := n.Origin + "/results"
		n.Sh(n.Cache, `mkdir "$1"; printf %s "$1" >"$(echo mounts/*/stage-out)"`, results)
		if got := n.Stagefs("run", "--stage-out", results, "--", "cat", results+"/result").Stdout; got != "the only copy\n" {
			t.Errorf("the next job read %q", got)
		}
		n.CheckHolds(n.BackingPath("results/result"), "the only copy\n")
	})
}

func TestAMigrationThatWasCutShortIsFinished(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		layDown(n, format1)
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
				cacheFiles := layDown(n, format1)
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
