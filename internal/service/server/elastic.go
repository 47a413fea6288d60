package server

import (
	"time"

	"stagefs/cache"
)

// elasticScratch keeps room on the disk for a directory that the job writes to directly, and that has no size.
//
// The cache gives way first. To outputs, the job's hard scratches then lend the unused room in their ballasts, since a
// script may have sized those for all that it writes. They lend no more than the directory takes and the
// headroom, or anyone who filled the disk could have their room. Only that needs a walk of the directory.
type elasticScratch struct {
	path string
	room *cache.Elastic
	// lenders lists the scratches that may lend.
	lenders func() []*cache.Scratch

	loan     int64
	nextWalk time.Time
	resumed  bool // an earlier server may have had a loan, which the ballasts must not take back
}

func newElasticScratch(m *mount, resume bool) *elasticScratch {
	e := &elasticScratch{path: string(m.spec.Origin), room: m.cache.Elastic(), resumed: resume}
	e.lenders = func() []*cache.Scratch { return nil }
	if m.spec.Outputs {
		e.lenders = m.host.hardScratches
	}
	if !resume { // The job's first writes need the headroom too.
		e.room.MakeWay()
	}
	return e
}

func (e *elasticScratch) watch(ended <-chan struct{}) {
	for {
		disk := e.room.MakeWay()
		e.borrow(disk)
		select {
		case <-ended:
			return
		case <-time.After(disk.Lasts()):
		}
	}
}

func (e *elasticScratch) borrow(disk cache.DiskRoom) {
	lenders := e.lenders()
	if len(lenders) == 0 {
		return
	}
	switch {
	case e.resumed || disk.Tight() && time.Now().After(e.nextWalk):
		e.resumed = false
		e.resizeLoan(disk.Headroom)
	case disk.Free >= e.loan+disk.Headroom:
		e.loan = 0
	}
	wanted := e.loan
	for _, lender := range lenders {
		wanted -= lender.Lend(wanted)
	}
}

// resizeLoan walks the directory. Unless that has grown, the next walk has to wait.
func (e *elasticScratch) resizeLoan(headroom int64) {
	began := time.Now()
	used, _ := diskUsage(e.path)
	if used+headroom < e.loan+headroom/16 {
		e.nextWalk = time.Now().Add(measureShare * time.Since(began))
	}
	e.loan = used + headroom
}
