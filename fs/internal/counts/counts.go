// Package counts has a mount's figures and its record of lost data, and carries them from server to
// server in the journal.
package counts

import (
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

// Counts are a mount's figures since it was made.
type Counts struct {
	cache.Counters
	Opens, Written, Changes      atomic.Int64
	ScratchPeak, ScratchRefusals atomic.Int64

	lock       *journal.Lock
	records    *journal.Log
	nodes      *inode.Table
	origin     *origin.Origin
	originPath string
	log        *slog.Logger

	takeovers, escapingLinks   atomic.Int64
	savesDiscarded, lostWrites atomic.Int64
	staleAnswers               atomic.Int64
	staleLoggedIn              atomic.Int64 // the number of the outage
	earlierOutages             atomic.Int64 // under earlier servers
	earlierWaits               atomic.Int64 // likewise, in nanoseconds
	inherited                  bool         // an earlier server has recorded them

	// The lock guards these.
	saveErrors, writeErrors recentErrors
	linkTargets             linkTargets
	losses                  []uint64 // the files that have lost data unheard, by lossKey
}

// New starts at zero. It also journals the figures that the table and the origin keep.
func New(lock *journal.Lock, records *journal.Log, nodes *inode.Table, o *origin.Origin, originPath string, log *slog.Logger) *Counts {
	return &Counts{lock: lock, records: records, nodes: nodes, origin: o, originPath: originPath, log: log}
}

// Inherited reports whether an earlier server has served the mount.
func (c *Counts) Inherited() bool { return c.inherited }

// StartLocked follows the replay of the journal.
func (c *Counts) StartLocked() {
	if c.inherited {
		c.takeovers.Add(1)
	}
	c.Snapshot()
}

// IsStale reports whether err means that the origin is down and an old answer is to be given, which it counts.
func (c *Counts) IsStale(err error) bool {
	if !errors.Is(err, origin.ErrUnavailable) {
		return false
	}
	c.staleAnswers.Add(1)
	if outage := c.origin.Outages(); c.staleLoggedIn.Swap(outage) != outage {
		c.log.Warn("serving stale data, past the TTL, while the origin is down", "origin", c.originPath)
	}
	return true
}

// AddEscapingLink counts a symbolic link that leads to that absolute path, outside every mount.
func (c *Counts) AddEscapingLink(target string) {
	c.escapingLinks.Add(1)
	c.lock.Do(func() { c.linkTargets.add(target) })
}

// FillLocked puts the figures into a mount's status.
func (c *Counts) FillLocked(s *control.MountStatus) {
	s.Opens = c.Opens.Load()
	s.HitBytes = c.Hit.Load()
	s.MissBytes = c.Miss.Load()
	s.FetchedBytes = c.Fetched.Load()
	s.BypassBytes = c.Bypassed.Load()
	s.WrittenBytes = c.Written.Load()
	s.Changes = c.Changes.Load()
	s.Rechecks = c.nodes.Rechecks.Load()
	s.EscapingLinks = c.escapingLinks.Load()
	s.Outages = c.earlierOutages.Load() + c.origin.Outages()
	s.Takeovers = c.takeovers.Load()
	s.SavesDiscarded = c.savesDiscarded.Load()
	s.StaleAnswers = c.staleAnswers.Load()
	s.LostWrites = c.lostWrites.Load()
	s.WaitedSeconds = (time.Duration(c.earlierWaits.Load()) + c.origin.Waits.Total()).Seconds()
	s.SaveErrors = slices.Clone(c.saveErrors)
	s.WriteErrors = slices.Clone(c.writeErrors)
	s.DamagedFiles = int64(len(c.losses))
	for _, target := range c.linkTargets {
		s.LinkTargets = append(s.LinkTargets, control.Path(target))
	}
}

// all lists them in the journal's order.
func (c *Counts) all() []*atomic.Int64 {
	return []*atomic.Int64{
		&c.Hit, &c.Miss, &c.Fetched, &c.Bypassed, &c.Opens, &c.Written, &c.Changes, &c.nodes.Rechecks, &c.escapingLinks,
		&c.earlierOutages, &c.takeovers, &c.savesDiscarded, &c.ScratchPeak, &c.ScratchRefusals,
		&c.staleAnswers, &c.lostWrites, &c.earlierWaits,
	}
}

func (c *Counts) fields(f *journal.Fields, lastID *uint64, values *[]int64) {
	journal.Number(f, lastID)
	journal.List(f, values, journal.Number)
	journal.List(f, &c.losses, journal.Number)
	journal.List(f, (*[]string)(&c.saveErrors), (*journal.Fields).Text)
	journal.List(f, (*[]string)(&c.writeErrors), (*journal.Fields).Text)
	journal.List(f, (*[]string)(&c.linkTargets), (*journal.Fields).Text)
}

// Snapshot records the figures as they are now.
func (c *Counts) Snapshot() {
	var values []int64
	for _, count := range c.all() {
		value := count.Load()
		switch count {
		case &c.earlierOutages:
			value += c.origin.Outages()
		case &c.earlierWaits:
			value += int64(c.origin.Waits.Total())
		}
		values = append(values, value)
	}
	lastID := c.nodes.LastID()
	c.records.Record(journal.Counts, func(f *journal.Fields) { c.fields(f, &lastID, &values) })
}

// Replay takes up an earlier server's figures.
func (c *Counts) Replay(kind journal.Kind, f *journal.Fields) {
	if kind != journal.Counts {
		return
	}
	var lastID uint64
	var values []int64
	c.losses = nil // An empty list is read as no change.
	c.fields(f, &lastID, &values)
	c.nodes.SkipIDs(lastID)
	for i, count := range c.all() {
		if i < len(values) {
			count.Store(values[i])
		}
	}
	c.inherited = true
}
