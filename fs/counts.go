package fs

import (
	"slices"
	"strconv"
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
	inherited               bool         // an earlier server has recorded them
}

// recentErrors are the last few errors of one kind, each with its file and cause.
type recentErrors []string

func (list *recentErrors) add(path, cause string) {
	const kept, longestPath = 5, 1024
	line := strconv.Quote(path[max(0, len(path)-longestPath):]) + ": " + cause
	if !slices.Contains(*list, line) {
		*list = append((*list)[max(0, len(*list)+1-kept):], line)
	}
}

// all lists them in the journal's order, to which new ones can only be appended.
func (c *counts) all() []*atomic.Int64 {
	return []*atomic.Int64{
		&c.Hit, &c.Miss, &c.Fetched, &c.Bypassed, &c.opens, &c.written, &c.changes, &c.core.nodes.Rechecks, &c.escapingLinks,
		&c.earlierOutages, &c.takeovers, &c.savesDiscarded, &c.scratchPeak, &c.scratchRefusals,
		&c.staleAnswers, &c.lostWrites, &c.earlierWaits,
	}
}

// reportDiscardedSave tells the log and the summary of a save that failed.
func (c *counts) reportDiscardedSave(path, cause string, replaces bool) {
	message := "save failed, and the old file was kept"
	if !replaces {
		message = "save failed, and no partial file was kept"
	}
	c.core.log.Error(message, "file", path, "cause", cause)
	c.savesDiscarded.Add(1)
	c.core.lock.Do(func() {
		c.saveErrors.add(path, cause)
		c.Snapshot()
	})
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
	c.fields(f, &lastID, &values)
	c.core.nodes.SkipIDs(lastID)
	for i, count := range c.all() {
		if i < len(values) {
			count.Store(values[i])
		}
	}
	c.inherited = true
}
