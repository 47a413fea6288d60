package writes

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"stagefs/test/node"
)

// whileRunning repeats look on two goroutines until change has run that many times.
func whileRunning(n *node.Node, rounds int, change func(round int) error, look func() error) {
	n.T().Helper()
	var done atomic.Bool
	n.Together(3, func(worker int) (err error) {
		defer done.Store(true)
		for round := 0; err == nil && !done.Load() && (worker > 0 || round < rounds); round++ {
			if worker == 0 {
				err = change(round)
			} else {
				err = look()
			}
		}
		return err
	})
}

// version is a file's content that shows by itself whether it is whole. It is in turn longer and shorter than the last.
func version(round int) []byte {
	return bytes.Repeat([]byte{byte(round)}, 1000+round%256*100+round%2*1000)
}

func readWhole(path string) error {
	if _, err := os.Stat(path); err != nil {
		return err
	}
	got, err := os.ReadFile(path)
	if err == nil && (len(got) == 0 || !bytes.Equal(got, version(int(got[0])))) {
		return fmt.Errorf("read %d bytes that are no whole version, with the values %v", len(got), slices.Compact(got))
	}
	return err
}

func TestAFileThatKeepsBeingReplacedAlwaysOpensWhole(t *testing.T) {
	eachTTLAndFullCache(t, func(t *testing.T, n *node.Node, ttl string) {
		n.Origin = n.Backing // The simulated origin's own server loses such races.
		n.Mount(ttl)
		for name, directory := range map[string]string{"same mount": n.Mnt, "second mount": n.At("second").Mount(ttl).Mnt, "other node": n.Backing} {
			t.Run(name, func(t *testing.T) {
				replace := func(round int) error {
					return errors.Join(os.WriteFile(directory+"/next", version(round), 0o644), os.Rename(directory+"/next", directory+"/"+name))
				}
				n.Must(replace(0))
				whileRunning(n.With(t), 50, replace, func() error { return readWhole(n.Path(name)) })
			})
		}
	})
}

func TestALinkThatKeepsBeingReplacedAlwaysLeadsSomewhere(t *testing.T) {
	eachTTL(t, func(t *testing.T, n *node.Node, ttl string) {
		n.Origin = n.Backing
		n.Mount(ttl)
		n.PutBytes("0", version(0))
		n.PutBytes("1", version(1))
		for name, directory := range map[string]string{"same mount": n.Mnt, "other node": n.Backing} {
			t.Run(name, func(t *testing.T) {
				flip := func(round int) error {
					return errors.Join(os.Symlink(fmt.Sprint(round%2), directory+"/next"), os.Rename(directory+"/next", directory+"/"+name))
				}
				n.Must(flip(1))
				whileRunning(n.With(t), 150, flip, func() error { return readWhole(n.Path(name)) })
			})
		}
	})
}

func TestAnotherNodeAlwaysReadsAWholeCheckpoint(t *testing.T) {
	eachTTLAndFullCache(t, func(_ *testing.T, n *node.Node, ttl string) {
		other := n.Neighbour()
		n.Origin, other.Origin = n.Backing, n.Backing
		n.Mount()
		other.Mount(ttl)
		save := func(round int) error { return os.WriteFile(n.Path(checkpoint), version(round), 0o644) }
		n.Must(save(0))
		whileRunning(n, 60, save, func() error { return readWhole(other.Path(checkpoint)) })
	})
}

func TestFilesStayReachableWhileTheirDirectoryIsRenamed(t *testing.T) {
	eachTTL(t, func(_ *testing.T, n *node.Node, ttl string) {
		n.Origin = n.Backing
		n.PutBytes("0/e/file", version(1))
		directory, err := os.OpenRoot(n.Mount(ttl).Path("0/e"))
		n.Must(err)
		var made atomic.Int64
		whileRunning(n, 200, func(round int) error {
			return os.Rename(n.Path(fmt.Sprint(round%2)), n.Path(fmt.Sprint(1-round%2)))
		}, func() error {
			name := fmt.Sprint(made.Add(1), ".pt")
			_, err := directory.ReadFile("file")
			return errors.Join(err, directory.WriteFile(name, []byte("new"), 0o644), directory.Chmod(name, 0o600), directory.Remove(name))
		})
		n.Must(directory.Close())
		n.Unmount()
		n.CheckLists(n.BackingPath("0/e"), "file")
	})
}

func TestASaveNeverLeavesItsNameOrListingForAMoment(t *testing.T) {
	eachTTL(t, func(_ *testing.T, n *node.Node, ttl string) {
		n.Origin = n.Backing
		save := func(round int) error { return os.WriteFile(n.Path(checkpoint), version(round), 0o644) }
		n.Mount(ttl)
		n.Must(save(0))
		whileRunning(n, 60, save, func() error {
			_, statErr := os.Stat(n.Path(checkpoint))
			_, readErr := os.ReadFile(n.Path(checkpoint))
			entries, err := os.ReadDir(n.Mnt)
			if err == nil && len(entries) != 1 {
				err = fmt.Errorf("the mount lists %v", entries)
			}
			return errors.Join(statErr, readErr, err)
		})
		checkOnly(n, checkpoint)
		n.CheckHolds(n.BackingPath(checkpoint), string(version(59)))
	})
}

func TestALogThatGrowsIsReadAsAPrefixOfItself(t *testing.T) {
	eachTTLAndFullCache(t, func(t *testing.T, n *node.Node, ttl string) {
		n.Origin = n.Backing
		n.Mount(ttl)
		const line = 1000
		directories := map[string]string{"same mount": n.Mnt, "second mount": n.At("second").Mount(ttl).Mnt, "other node": n.Backing}
		// The other node comes first. Once the mount has a listing, its new name stays missing for the TTL.
		for _, name := range []string{"other node", "same mount", "second mount"} {
			t.Run(name, func(t *testing.T) {
				log := n.Open(directories[name]+"/"+name, os.O_WRONLY|os.O_CREATE|os.O_APPEND)
				whileRunning(n.With(t), 200, func(round int) error {
					_, err := log.Write(sampleBytes[round*line:][:line])
					return err
				}, func() error {
					got, err := os.ReadFile(n.Path(name))
					if err == nil && !bytes.HasPrefix(sampleBytes, got) {
						at := 0
						for got[at] == sampleBytes[at] {
							at++
						}
						return fmt.Errorf("of %d bytes, those from %d on are wrong: %.8x", len(got), at, got[at:])
					}
					return err
				})
			})
		}
	})
}
