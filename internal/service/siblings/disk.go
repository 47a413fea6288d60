package siblings

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/sys/await"
	"stagefs/internal/treedir"
)

const (
	// patience is how long root waits while nothing comes free. It is enough to replace a frozen daemon.
	patience = rpc.Silence * 3 / 2
	// headStart is how long a cache may free nothing before the next one is asked too.
	headStart = rpc.Heartbeat / 2
	lookEvery = headStart / 10
	// yieldLimit bounds the work on one cache. That goes on after root has stopped waiting, since a large
	// index may only be slow to read.
	yieldLimit = 20 * patience
)

// Disk is the siblings of one cache, for its ledger. Calls of CouldFree and Shrink must not overlap.
type Disk struct {
	own string
	log *slog.Logger
	// givenUp has, by directory, the answers that root has stopped waiting for. Until one comes, that
	// cache is not asked again.
	givenUp map[string]chan struct{}
}

// NewDisk takes a cache directory whose path is resolved.
func NewDisk(own string, log *slog.Logger) *Disk {
	return &Disk{own: own, log: log, givenUp: map[string]chan struct{}{}}
}

// CouldFree reports whether the users' caches hold that much. If their labels fall short, it first has
// those that may hold more clear up after killed jobs and renew their labels.
func (d *Disk) CouldFree(lacking treedir.Size) bool {
	target := treedir.Free(d.own).Plus(lacking)
	isEnough := func() bool {
		most := treedir.Free(d.own)
		for _, c := range OfUsers(d.own) {
			most = most.Plus(c.size)
		}
		return target.Minus(most).None()
	}
	unsure := slices.DeleteFunc(OfUsers(d.own), func(c Cache) bool { return !c.unsure })
	return d.askUntil(isEnough, unsure, Request{Task: Yield})
}

// Shrink has one user's cache after another evict, until that much more is free on the disk.
func (d *Disk) Shrink(lacking treedir.Size, pinsToo bool) {
	target := treedir.Free(d.own).Plus(lacking)
	isEnough := func() bool { return target.Minus(treedir.Free(d.own)).None() }
	// Running jobs take a little of what is freed before it can be reserved.
	request := Request{Task: Yield, Free: target, Force: pinsToo}
	request.Free.Bytes += max(0, lacking.Bytes) / 16
	holding := slices.DeleteFunc(OfUsers(d.own), func(c Cache) bool { return !c.unsure && c.size.Files == 0 })
	d.askUntil(isEnough, holding, request)
}

// askUntil asks the caches in turn, and returns isEnough's last answer. One that is slow or hangs holds up
// the next only for its head start.
func (d *Disk) askUntil(isEnough func() bool, caches []Cache, request Request) bool {
	var asking sync.WaitGroup
	answers := map[string]chan struct{}{}
	for _, c := range caches {
		if isEnough() {
			return true
		}
		if d.isLate(c) {
			continue
		}
		answered := make(chan struct{})
		answers[c.Dir] = answered
		asking.Go(func() {
			defer close(answered)
			if _, err := c.Ask(yieldLimit, request); err != nil {
				d.log.Warn("a user's cache does not give way", "cause", err)
			}
		})
		d.awaitAnswer(answered, isEnough, headStart)
	}
	allAnswered := make(chan struct{})
	go func() {
		asking.Wait()
		close(allAnswered)
	}()
	d.awaitAnswer(allAnswered, isEnough, patience)
	if isEnough() {
		return true
	}
	maps.Copy(d.givenUp, answers)
	return false
}

func (d *Disk) isLate(c Cache) bool {
	answered, found := d.givenUp[c.Dir]
	return found && !await.Happened(answered)
}

// awaitAnswer gives up once the disk's free space has not grown for limit.
func (d *Disk) awaitAnswer(answered <-chan struct{}, isEnough func() bool, limit time.Duration) {
	mostFree, grew := treedir.Free(d.own).Bytes, time.Now()
	for !await.Closed(lookEvery, answered) && !isEnough() && time.Since(grew) < limit {
		if free := treedir.Free(d.own).Bytes; free > mostFree {
			mostFree, grew = free, time.Now()
		}
	}
}
