package cache

import (
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "30")
	os.Exit(m.Run())
}

type step struct {
	Action      string
	File, Chunk int
}

var steps = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
	return step{
		rapid.SampledFrom([]string{"commit", "commit", "commit", "cancel", "evict", "forget"}).Draw(t, "action"),
		rapid.IntRange(0, 5).Draw(t, "file"), rapid.IntRange(0, 2).Draw(t, "chunk"),
	}
}), 10, 30)

// overLimit checks the ledger's invariant. What is unlisted is a victim on its way out, or the
// older version that a reader still has; the test's last check covers those by their blocks.
func overLimit(c *Cache) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.ledger; l.used-l.unlisted+l.reserved > l.limit || l.reserved < 0 || l.unlisted < 0 || l.unallocated < 0 {
		return fmt.Errorf("the ledger is wrong: %+v", l)
	}
	return nil
}

func TestTheLedgerNeverPassesItsLimit(t *testing.T) {
	chunk := make([]byte, ChunkSize)
	rapid.Check(t, func(rt *rapid.T) {
		dir, limit := t.TempDir(), rapid.Int64Range(1<<20, 12<<20).Draw(rt, "limit")
		c := openCache(dir, limit)
		defer c.Close()
		user := c.NewUser(&Counters{})
		// Each worker has files of its own, as each chunk has one fetch, but they share the room.
		play := func(worker int, s step) error {
			path := fmt.Sprint("/o/", worker, "-", s.File)
			switch s.Action {
			case "evict":
				c.Evict([]string{fmt.Sprint("/o/", (worker+1)%4, "-", s.File)})
				return nil
			case "forget":
				c.Forget(fmt.Sprint("/o/", (worker+1)%4, "-", s.File))
				return nil
			}
			r := user.Open(path, Version{Size: 3*ChunkSize - int64(s.File)*100_000}, nil)
			defer r.Close()
			c.mu.Lock()
			it, may, present := r.item, rights{s.File%2 == 0, c.policy.Now()}, r.item.Value.has(int64(s.Chunk))
			c.mu.Unlock()
			if present {
				return nil
			}
			room, granted := c.reserve(it, int64(s.Chunk), may)
			if !granted {
				return nil
			}
			defer room.cancel()
			if err := overLimit(c); err != nil || s.Action == "cancel" {
				return err
			}
			return room.store(chunk[:it.Value.chunkLength(int64(s.Chunk))])
		}
		var workers sync.WaitGroup
		failures := make([]error, 4)
		for worker := range failures {
			script := steps.Draw(rt, "steps")
			workers.Go(func() {
				for _, s := range script {
					if failures[worker] == nil {
						failures[worker] = play(worker, s)
					}
				}
			})
		}
		workers.Wait()
		for _, err := range append(failures, overLimit(c)) {
			if err != nil {
				rt.Fatal(err)
			}
		}
		c.Save()
		if blocks := allocated(dir); blocks > limit {
			rt.Fatalf("%d bytes are allocated under a limit of %d", blocks, limit)
		}
		c.evicting.Lock()
		defer c.evicting.Unlock()
		c.evictAll(c.under("/"))
		c.mu.Lock()
		defer c.mu.Unlock()
		if l := c.ledger; l != (ledger{limit: l.limit, block: l.block, measured: l.measured}) {
			rt.Fatalf("an empty cache has charges: %+v", l)
		}
	})
}
