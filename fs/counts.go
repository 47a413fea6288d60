package fs

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"stagefs/cache"
	"stagefs/fs/internal/journal"
)

// counts are a mount's figures. The journal carries them from server to server.
type counts struct {
	cache.Counters
	opens, written, changes, escapingLinks    atomic.Int64
	earlierOutages, takeovers, savesDiscarded atomic.Int64
	scratchPeak, scratchRefusals              atomic.Int64
	staleAnswers, lostWrites                  atomic.Int64
	earlierWaits                              atomic.Int64 // nanoseconds, under earlier servers
	staleLoggedIn                             atomic.Int64 // the number of the outage

	core                    *core
	saveErrors, writeErrors recentErrors // guarded by the lock
	linkTargets             linkTargets  // likewise
	losses                  []uint64     // likewise; the files that have lost data unheard, by lossKey
	inherited               bool         // an earlier server has recorded them
}

// recentErrors are the last few errors of one kind, each with its file and cause.
type recentErrors []string

func (list *recentErrors) add(path, cause string) {
	const kept = 5
	line := quoteEnd(path) + ": " + cause
	if !slices.Contains(*list, line) {
		*list = append((*list)[max(0, len(*list)+1-kept):], line)
	}
}

func quoteEnd(path string) string {
	const longest = 1024
	return strconv.Quote(path[max(0, len(path)-longest):])
}

// all lists them in the journal's order.
func (c *counts) all() []*atomic.Int64 {
	return []*atomic.Int64{
		&c.Hit, &c.Miss, &c.Fetched, &c.Bypassed, &c.opens, &c.written, &c.changes, &c.core.nodes.Rechecks, &c.escapingLinks,
		&c.earlierOutages, &c.takeovers, &c.savesDiscarded, &c.scratchPeak, &c.scratchRefusals,
		&c.staleAnswers, &c.lostWrites, &c.earlierWaits,
	}
}

// partialPhrase comes before the path of a failed save's partial file.
const partialPhrase = ". What it wrote is in "

// reportFailedSave tells the log and the summary of a save that failed. partial is where its bytes stay, if they do.
func (c *counts) reportFailedSave(path, cause string, keepsOld bool, partial string) {
	message := "save failed"
	if keepsOld {
		message = "save failed, and the old file was kept"
	}
	if partial == "" {
		c.core.log.Error(message, "file", path, "cause", cause)
	} else {
		c.core.log.Error(message, "file", path, "cause", cause, "partial", partial)
		cause += partialPhrase + quoteEnd(partial)
	}
	c.savesDiscarded.Add(1)
	c.core.lock.Do(func() {
		c.saveErrors.add(path, cause)
		c.Snapshot()
	})
}

// partialRemovedLocked keeps the summary from naming a partial file that is gone.
func (c *counts) partialRemovedLocked(at dentry) {
	path, _ := at.Path(c.core.paths.prefix)
	for i, line := range c.saveErrors {
		c.saveErrors[i] = strings.TrimSuffix(line, partialPhrase+quoteEnd(path))
	}
}

// maxLosses keeps the counts within one record of the journal. Past it a loss can no longer be cleared.
const maxLosses = 1000

// lossKey stands for a name in losses. It outlasts the rename of a directory.
func lossKey(at dentry) uint64 {
	hash := fnv.New64a()
	fmt.Fprint(hash, at.Key())
	return hash.Sum64()
}

// noteLossLocked books that a file has lost data, and that no call but close has said so.
func (c *counts) noteLossLocked(at dentry) {
	key := lossKey(at)
	if len(c.losses) >= maxLosses {
		key = 0
	}
	if !slices.Contains(c.losses, key) {
		c.losses = append(c.losses, key)
		c.Snapshot()
	}
}

// clearLossLocked is for a file whose program has heard of an error, or that has been written anew.
func (c *counts) clearLossLocked(at dentry) (hadLoss bool) {
	if len(c.losses) == 0 {
		return false
	}
	i := slices.Index(c.losses, lossKey(at))
	if i >= 0 {
		c.losses = slices.Delete(c.losses, i, i+1)
		c.Snapshot()
	}
	return i >= 0
}

// moveLossLocked follows a rename, which gives the new name the fate of the old one's file.
func (c *counts) moveLossLocked(from, to dentry) {
	hadLoss := c.clearLossLocked(from)
	c.clearLossLocked(to)
	if hadLoss {
		c.noteLossLocked(to)
	}
}

// reportLostWrite tells the log and the summary of an error that came after the write had
// returned. Many programs ignore what close says, and a mapping has no call to fail.
func (c *counts) reportLostWrite(path, cause string) {
	c.core.log.Error("written data was lost", "file", path, "cause", cause)
	c.lostWrites.Add(1)
	c.core.lock.Do(func() {
		c.writeErrors.add(path, cause)
		c.Snapshot()
	})
}

func (c *counts) fields(f *journal.Fields, lastID *uint64, values *[]int64) {
	journal.Number(f, lastID)
	journal.List(f, values, journal.Number)
	journal.List(f, &c.losses, journal.Number)
	journal.List(f, (*[]string)(&c.saveErrors), (*journal.Fields).Text)
	journal.List(f, (*[]string)(&c.writeErrors), (*journal.Fields).Text)
	journal.List(f, (*[]string)(&c.linkTargets), (*journal.Fields).Text)
}

// Snapshot records the figures as they are now.
func (c *counts) Snapshot() {
	var values []int64
	for _, count := range c.all() {
		value := count.Load()
		switch count {
		case &c.earlierOutages:
			value += c.core.origin.Outages()
		case &c.earlierWaits:
			value += int64(c.core.origin.Waits.Total())
		}
		values = append(values, value)
	}
	lastID := c.core.nodes.LastID()
	c.core.records.Record(journal.Counts, func(f *journal.Fields) { c.fields(f, &lastID, &values) })
}

func (c *counts) Replay(kind journal.Kind, f *journal.Fields) {
	if kind != journal.Counts {
		return
	}
	var lastID uint64
	var values []int64
	c.losses = nil // An empty list is read as no change.
	c.fields(f, &lastID, &values)
	c.core.nodes.SkipIDs(lastID)
	for i, count := range c.all() {
		if i < len(values) {
			count.Store(values[i])
		}
	}
	c.inherited = true
}
